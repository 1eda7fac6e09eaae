"""Records of an SFT pack as people read them: in the terminal, and as a picture."""

from __future__ import annotations

import base64
import unicodedata
from collections.abc import Iterator
from html import escape
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Shown
from corpus_assets.sft.format import Pair
from corpus_assets.sft.inputs import tokenizer_of
from corpus_assets.sft.settings import SftPack
from corpus_assets.shards.format import documents_path, read_document, read_spans
from corpus_assets.shards.views import decode
from corpus_assets.sources.format import SPLITS
from corpus_assets.tokenizer.format import TokenizerInfo

Spans = list[tuple[str, bool]]
PICTURE_TOKENS = 160  # the length of conversation that makes a good picture
COLUMNS, MAX_LINES = 96, 40
CELL, LINE, MARGIN = 8, 20, 12  # pixels


def show(job: Job[SftPack], asset: Asset, split: str, index: int) -> Shown:
    """One record, with the origin of each of its conversations."""
    if split not in SPLITS:
        raise CorpusError(f"There is no split {split!r}. Choose from: {', '.join(SPLITS)}.")
    pair, tokenizer = Pair(asset.folder / split), tokenizer_of(job)
    if not 0 <= index < pair.records:
        raise CorpusError(f"{split} has {pair.records:,} records, from 0; there is no {index}.")
    size, path = pair.sequence_length, documents_path(asset.folder, split)
    starts, lengths = read_spans(path)
    inside = range(*np.searchsorted(starts, [index * size, (index + 1) * size]))
    spans: Spans = []
    for number in inside:
        origin, conversation = _conversation(tokenizer, pair, path, number)
        spans += [("\n\n" * bool(spans) + f"── {origin} ──\n", False), *conversation]
    tokens = int(lengths[inside.start : inside.stop].sum())
    facts = {
        "conversations": len(inside),
        "tokens": tokens,
        "trained": pair.mask()[index].sum(),
        "padding": size - tokens,
    }
    return Shown({name: str(value) for name, value in facts.items()}, spans)


def preview(job: Job[SftPack], asset: Asset) -> dict[str, str]:
    path = documents_path(asset.folder, "train")
    number = int(np.abs(read_spans(path)[1] - PICTURE_TOKENS).argmin())
    origin, spans = _conversation(tokenizer_of(job), Pair(asset.folder / "train"), path, number)
    image = base64.b64encode(picture(spans).encode()).decode()
    caption = f"Trained tokens are green. From {markdown.code(origin)}"
    return {
        "masked_conversation": f"{caption}\n\n![A conversation and its loss mask](data:image/svg+xml;base64,{image})"
    }


def picture(spans: Spans) -> str:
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
            colour = "#0b3d1c" if trained else "#59636e"
            shapes.append(
                f'<text x="{x}" y="{y + LINE - 7}" textLength="{width}" fill="{colour}">{escape(text)}</text>'
            )
            x += width
    size = f'width="{COLUMNS * CELL + 2 * MARGIN}" height="{len(lines) * LINE + 2 * MARGIN}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13" xml:space="preserve">'
        f'<rect {size} rx="6" fill="#fff"/>{"".join(shapes)}</svg>'
    )


def _conversation(tokenizer: TokenizerInfo, pair: Pair, documents: Path, number: int) -> tuple[str, Spans]:
    document = read_document(documents, number)
    part = slice(document["start"], document["start"] + document["length"])
    spans = decoded_spans(tokenizer, pair.ids().reshape(-1)[part], pair.mask().reshape(-1)[part])
    return f"{document['source']}: {document['file']} row {document['row']}", spans


def decoded_spans(tokenizer: TokenizerInfo, ids: Array, mask: Array) -> Spans:
    spans = []
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(ids)]):
        # Some decoders drop the space that a text starts with, so each stretch is decoded after a token of context.
        context, text = (decode(tokenizer, ids[max(0, start - 1) : end]) for end in (start, stop))
        text = text.removeprefix(context) if text.startswith(context) else decode(tokenizer, ids[start:stop])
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
