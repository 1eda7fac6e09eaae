"""A bank merge as one would script it, which compares a sample of rows: plain_bank_merge.py OUT BANK...

It writes the same files as we do. It hashes no features or texts, compares no duplicates and syncs only the features.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

SAMPLE = 2000
STEP = 16_384

out, *banks = map(Path, sys.argv[1:])
out.mkdir()
index, plans = {}, []
with open(out / "texts.jsonl", "wb") as texts, open(out / "lengths.i32", "wb") as lengths:
    for bank in banks:
        own = json.loads((bank / "index.json").read_bytes())
        lines = (bank / "texts.jsonl").read_bytes().split(b"\n")
        rows = []
        for key, row in sorted(own.items(), key=lambda item: item[1]):
            if key not in index:
                index[key] = len(index)
                rows.append(row)
                texts.write(lines[row] + b"\n")
        np.fromfile(bank / "lengths.i32", "<i4")[rows].tofile(lengths)
        plans.append((np.load(bank / "features.f16.npy", mmap_mode="r"), np.array(rows)))
(out / "index.json").write_text(json.dumps(index))

shape = (len(index), plans[0][0].shape[1])
merged = np.lib.format.open_memmap(out / "features.f16.npy", "w+", np.float16, shape)
start, zero_rows, mismatches, rng = 0, 0, 0, np.random.default_rng(0)
for features, rows in plans:
    for at in range(0, len(rows), STEP):
        block = features[rows[at : at + STEP]]
        merged[start + at : start + at + len(block)] = block
        zero_rows += int(np.count_nonzero(~block.view(np.uint16).any(axis=1)))
    sample = rng.integers(0, len(rows), SAMPLE // len(plans))
    mismatches += int(np.count_nonzero((merged[start + sample] != features[rows[sample]]).any(axis=1)))
    start += len(rows)
merged.flush()

manifest, homeless = json.loads((banks[0] / "manifest.json").read_bytes()), 0
for split in ("train", "eval"):
    digest = hashlib.sha256()
    with open(out / f"{split}.jsonl", "wb") as file:
        for bank in banks:
            with open(bank / f"{split}.jsonl", "rb") as source:
                for line in source:
                    file.write(line)
                    digest.update(line)
                    episode = json.loads(line)
                    for text in [episode["query"], *(candidate["text"] for candidate in episode["candidates"])]:
                        homeless += hashlib.sha1(text.strip().encode("utf-8", "replace")).hexdigest() not in index
    manifest[f"{split}_sha256"] = digest.hexdigest()
manifest |= {"text_count": len(index), "encoded_rows": len(index)}
(out / "manifest.json").write_text(json.dumps(manifest))
sys.exit(bool(zero_rows or mismatches or homeless))
