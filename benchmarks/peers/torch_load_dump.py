"""Unpickles every file of a dump, unsafely, and does nothing with them. Prints the seconds, imports left out."""

import sys
import time
from pathlib import Path

import torch

started = time.perf_counter()
for path in sorted(Path(sys.argv[1]).glob("*_data/*.pt")):
    torch.load(path, map_location="cpu", weights_only=False)
print(time.perf_counter() - started)
