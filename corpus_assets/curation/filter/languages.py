"""A row's language: by CLD2, which ships its model, or by a fastText model."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import slices, string_buffers, strings, to_arrow
from corpus_assets.core.errors import CorpusError
from corpus_assets.curation.filter.language_codes import standard_code
from corpus_assets.rows.batch import RowBatch

SAMPLE_BYTES = 3000  # from the middle of a text, as its ends are often menus and licences
UNKNOWN = "un"
# CLD2 raises on control characters and noncharacters.
_REFUSED = re.compile(
    r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
    + "]"
)


def _samples(batch: RowBatch) -> list[str]:
    texts = slices(*string_buffers(batch.prose()))
    return [str(text[max(0, (len(text) - SAMPLE_BYTES) // 2) :][:SAMPLE_BYTES], "utf-8", "ignore") for text in texts]


def language_signals(model: Path | None, batch: RowBatch) -> dict[str, pa.Array]:
    found = [_by_fasttext(model, text) if model else _by_cld2(text) for text in _samples(batch)]
    return {
        "language": strings([standard_code(code) for code, _ in found]),
        "language_score": to_arrow(np.array([score for _, score in found], np.float64)),
    }


def _by_cld2(text: str) -> tuple[str, float]:
    """The score is the share of the text that is in that language."""
    import pycld2

    try:
        _, _, [(_, code, percent, _), *_] = pycld2.detect(text, isPlainText=True, bestEffort=True)
    except pycld2.error:
        return _by_cld2(cleaned) if (cleaned := _REFUSED.sub(" ", text)) != text else (UNKNOWN, 0.0)
    return code, percent / 100


def _by_fasttext(model: Path, text: str) -> tuple[str, float]:
    return next(iter(fasttext_scores(model, text, 1).items()), (UNKNOWN, 0.0))


def fasttext_scores(path: Path, text: str, count: int = -1) -> dict[str, float]:
    """The likeliest labels first."""
    # It is given a list, as its path for one text fails under NumPy 2.
    [labels], [scores] = load_fasttext(path).predict([" ".join(text.split())], k=count)
    return {
        label.removeprefix("__label__"): min(1.0, float(score)) for label, score in zip(labels, scores, strict=True)
    }


def load_fasttext(path: Path) -> Any:
    return _loaded(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _loaded(path: Path, _modified: int) -> Any:
    import fasttext

    try:
        return fasttext.load_model(str(path))
    except (ValueError, RuntimeError, MemoryError) as error:
        raise CorpusError(f"{path} is not a fastText model ({error}). Give its .bin or .ftz file.") from error
