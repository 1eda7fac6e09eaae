"""Records of an SFT pack as people read them: in the terminal, and as a picture."""

from __future__ import annotations

import base64
import unicodedata
from collections.abc import Iterator
from functools import partial
from html import escape
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Shown
from corpus_assets.sft.encoding import tools_of
from corpus_assets.sft.format import Pair
from corpus_assets.sft.inputs import tokenizer_of
from corpus_assets.sft.settings import SftPack
from corpus_assets.shards.format import origin_batches, read_document, read_spans
from corpus_assets.sources.format import SPLITS
from corpus_assets.sources.lookup import id_fact
from corpus_assets.tokenizer.format import TokenizerInfo

Spans = list[tuple[str, bool]]
PICTURE = "masked_conversation.svg"
PICTURE_TOKENS = 160  # the length of conversation that makes a good picture
MOST_IDS = 32  # each is read from its file
COLUMNS, MAX_LINES = 96, 40
CELL, LINE, MARGIN = 8, 20, 12  # pixels


def show(job: Job[SftPack], asset: Asset, split: str, index: int) -> Shown:
    """One record, with the origin of each of its conversations."""
    if split not in SPLITS:
        raise CorpusError(f"There is no split {split!r}. Choose from: {', '.join(SPLITS)}.")
    pair, tokenizer = Pair(asset.folder / split), tokenizer_of(job)
    if not 0 <= index < pair.records:
        raise RecipeError(f"{split} has {pair.records:,} records, from 0; there is no {index}.")
    size, (starts, lengths) = pair.sequence_length, read_spans(pair.documents)
    first, stop = np.searchsorted(starts, [index * size, (index + 1) * size]).tolist()
    spans: Spans = []
    for origin, number in zip(_origins(pair, first, stop), range(first, stop), strict=True):
        spans += [("\n", False)] * bool(spans)
        origin |= id_fact(job, job.settings.sources, origin) if number < first + MOST_IDS else {}
        spans += _conversation(tokenizer, pair, origin | {"start": starts[number], "length": lengths[number]})
    tokens = int(lengths[first:stop].sum())
    facts = {
        "conversations": stop - first,
        "tokens": tokens,
        "trained": pair.mask()[index].sum(),
        "padding": size - tokens,
    }
    return Shown({name: str(value) for name, value in facts.items()}, spans)


def write_picture(folder: Path, tokenizer: TokenizerInfo) -> None:
    pair = Pair(folder / "train")
    number = int(np.abs(read_spans(pair.documents)[1] - PICTURE_TOKENS).argmin())
    spans = _conversation(tokenizer, pair, read_document(pair.documents, number))
    (folder / PICTURE).write_bytes(_picture(spans).encode())


def preview(_job: Job[SftPack], asset: Asset) -> dict[str, str]:
    image = base64.b64encode((asset.folder / PICTURE).read_bytes()).decode()
    return {"masked_conversation": f"Trained tokens are green.\n\n![A conversation](data:image/svg+xml;base64,{image})"}


def _picture(spans: Spans) -> str:
    """An SVG of the text on a grid of characters, with the trained stretches highlighted."""
    lines = list(_lines(spans))
    if len(lines) > MAX_LINES:
        lines = [*lines[: MAX_LINES // 2], [("⋮", False)], *lines[-MAX_LINES // 2 :]]
    shapes = []
    for number, line in enumerate(lines):
        x, y = MARGIN, MARGIN + number * LINE
        for trained, cells in groupby(line, key=lambda cell: cell[1]):
            text = "".join(character for character, _ in cells)
            width = CELL * sum(map(_columns, text))
            if trained:
                shapes.append(f'<rect x="{x}" y="{y}" width="{width}" height="{LINE - 2}" fill="#b7ebc6"/>')
            style = f'fill="{"#0b3d1c" if trained else "#59636e"}" xml:space="preserve"'
            shapes.append(f'<text x="{x}" y="{y + LINE - 7}" textLength="{width}" {style}>{escape(text)}</text>')
            x += width
    size = f'width="{COLUMNS * CELL + 2 * MARGIN}" height="{len(lines) * LINE + 2 * MARGIN}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13">'
        f'<rect {size} rx="6" fill="#fff"/>{"".join(shapes)}</svg>'
    )


def _origins(pair: Pair, first: int, stop: int) -> Iterator[dict[str, Any]]:
    """Of these conversations, in one pass: a long record has thousands, and `read_document` reads a row group."""
    for batch in origin_batches(pair.documents):
        yield from batch[first:stop].to_pylist()
        first, stop = max(0, first - len(batch)), stop - len(batch)
        if stop <= 0:
            return


def _conversation(tokenizer: TokenizerInfo, pair: Pair, document: dict[str, Any]) -> Spans:
    part = slice(document["start"], document["start"] + document["length"])
    spans = decoded_spans(tokenizer, pair.ids().reshape(-1)[part], pair.mask().reshape(-1)[part])
    identifier = f", id {document['id']}" if "id" in document else ""
    return [(f"── {document['source']}: {document['file']} row {document['row']}{identifier} ──\n", False), *spans]


def decoded_spans(tokenizer: TokenizerInfo, ids: Array, mask: Array) -> Spans:
    decode = partial(tools_of(tokenizer, fast=False).encoder.tokenizer.decode, skip_special_tokens=False)
    spans = []
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(ids)]):
        # Some decoders drop the space that a text starts with, so each stretch is decoded after a token of context.
        context, text = (decode(ids[max(0, start - 1) : end].tolist()) for end in (start, stop))
        text = text.removeprefix(context) if text.startswith(context) else decode(ids[start:stop].tolist())
        spans.append((text, bool(mask[start])))
    return spans


def _lines(spans: Spans) -> Iterator[Spans]:
    line: Spans = []
    used = 0
    for text, trained in spans:
        for character in markdown.printable(text).replace("\t", "→"):
            if used + _columns(character) > COLUMNS:
                yield line
                line, used = [], 0
            line.append(({"\n": "↵", "\ufffe": "\ufffd", "\uffff": "\ufffd"}.get(character, character), trained))
            used += COLUMNS if character == "\n" else _columns(character)
    yield line


def _columns(character: str) -> int:
    return 0 if unicodedata.combining(character) else 1 + (unicodedata.east_asian_width(character) in "WF")
