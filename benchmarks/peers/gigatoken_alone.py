"""The floor for token shards: gigatoken reads each file, and the ids are written with an EOS after each document.

Nothing is split, deduplicated, shuffled, hashed or checked. Arguments: tokenizer.json, EOS id, output, inputs.
"""

import os
import sys

import numpy as np
from gigatoken import JsonlFileSource, ParquetFileSource, Tokenizer

READERS = {".jsonl": JsonlFileSource, ".parquet": ParquetFileSource}

encoder, eos = Tokenizer(sys.argv[1]), int(sys.argv[2])
with open(sys.argv[3], "wb", buffering=0) as output:
    for path in sys.argv[4:]:
        lists = encoder.encode_files(READERS[os.path.splitext(path)[1]]([path])).layout
        output.write(np.insert(lists.content.data.astype(np.uint16), lists.offsets.data[1:], eos))
    os.fsync(output)
