"""sentence-transformers with its defaults: sentence_transformers_encode.py MODEL PRECISION TEXTS.jsonl OUT.npy"""

import json
import sys

import numpy as np
from sentence_transformers import SentenceTransformer

model, precision, texts, out = sys.argv[1:]
encoder = SentenceTransformer(model, model_kwargs={"dtype": precision})
with open(texts, encoding="utf-8") as file:
    np.save(out, encoder.encode([json.loads(line)["text"] for line in file]).astype(np.float16))
