"""Document packs as another tool writes and reads them: with NumPy alone."""

import json

import numpy as np

TOKENIZER = {"vocab_size": 1000, "name_or_path": "some/model", "eos_token_id": 2}


def random_pieces(count, seed, longest=64):
    rng = np.random.default_rng(seed)
    return [[*rng.integers(3, 1000, rng.integers(1, longest)).tolist(), 2] for _ in range(count)]


def write_pack(folder, training, holdout=(), *, epochs=2, dtype="<u2", length_dtype="<i4", **metadata):
    pieces = [*training, *holdout]
    lengths = np.array([len(piece) for piece in pieces])
    starts = np.cumsum(lengths) - lengths
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(training)) for _ in range(epochs)]
    orders += [np.arange(len(training), len(pieces))] * bool(holdout)
    for number, order in enumerate(orders):
        write_epoch(folder, number, starts[order], lengths[order].astype(length_dtype))
    np.save(folder / "tokens.npy", np.concatenate(pieces).astype(dtype))
    defaults = {
        "tokenizer_info": TOKENIZER,
        "max_seq_len": 64,
        "total_length": int(lengths.sum()),
        "layout": "document",
    }
    (folder / "metadata.json").write_text(json.dumps(defaults | metadata))
    return folder


def write_epoch(folder, number, starts, lengths):
    (folder / f"epoch_{number}").mkdir(parents=True, exist_ok=True)
    np.save(folder / f"epoch_{number}/doc_start.npy", starts)
    np.save(folder / f"epoch_{number}/doc_len.npy", lengths)


def read_epoch(folder, number):
    return tuple(np.load(folder / f"epoch_{number}" / name) for name in ("doc_start.npy", "doc_len.npy"))


def read_pieces(folder, number):
    tokens = np.load(folder / "tokens.npy")
    return [tokens[start : start + length].tolist() for start, length in zip(*read_epoch(folder, number), strict=True)]


def set_value(path, index, value):
    array = np.load(path)
    array[index] = value(array[index]) if callable(value) else value
    np.save(path, array)


def edit_metadata(folder, **fields):
    path = folder / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
