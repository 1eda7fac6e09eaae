"""sentence-transformers on the texts of a JSON Lines file: their vectors, or a sequence classifier's logits."""

import argparse
import json
import time
from contextlib import suppress

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Transformer

parser = argparse.ArgumentParser(description=__doc__)
for name in ("model", "precision", "texts", "out"):
    parser.add_argument(name)
parser.add_argument("--classify", action="store_true")
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--sweep", type=int, metavar="TEXTS", help="only print the fastest batch size on so many texts")
options = parser.parse_args()

precision = {"model_kwargs": {"dtype": options.precision}}
if options.classify:
    module = Transformer(options.model, transformer_task="sequence-classification", max_seq_length=512, **precision)
    encoder = SentenceTransformer(modules=[module])
else:
    encoder = SentenceTransformer(options.model, **precision)
with open(options.texts, encoding="utf-8") as file:
    texts = [json.loads(line)["text"] for line in file]


def encode(some, batch_size):
    if options.classify:
        rows = encoder.encode(some, batch_size=batch_size, output_value=None)
        return torch.stack([row["scores"] for row in rows]).cpu().numpy()
    return encoder.encode(some, batch_size=batch_size).astype(np.float16)


if options.sweep:
    seconds = {}
    encode(texts[:256], 32)  # The first call also starts CUDA.
    with suppress(torch.OutOfMemoryError):
        for size in (16, 32, 64, 128, 256, 512, 1024, 2048):
            started = time.perf_counter()
            encode(texts[: options.sweep], size)
            seconds[size] = time.perf_counter() - started
    print(min(seconds, key=seconds.get))
else:
    np.save(options.out, encode(texts, options.batch_size))
