"""The text of the recipe that `init` writes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np
import yaml

from corpus_assets.cli.findings import Finding
from corpus_assets.core.markdown import format_list, printable
from corpus_assets.sources.build import unread_in, unread_summary

HEADER = (
    "# Paths are relative to this file. Each source holds out 0.5% of its rows for validation and 0.5% for test;",
    "# give it `split_by: <column>` to keep related rows in one split.",
)
RESERVED = ("report", "bpe", "shards", "sft", "unique_documents", "unique_chats")
TEXT_BYTES_PER_ENTRY = 200  # with less text than this for each entry, a vocabulary is left unfilled
BYTES_PER_TOKEN = 3
# Conversations that are made from one template differ in few words, and must all stay.
CHAT_THRESHOLD = 0.95


def name_sources(findings: list[Finding]) -> dict[str, Finding]:
    """Each named after its file or folder."""
    named: dict[str, Finding] = {}
    for finding in findings:
        parts = [part for part in finding.pattern.split("/") if not re.search(r"[*?]", part)]
        stem = re.sub(r"[^a-z0-9]+", "_", "".join(parts[-1:]).lower().split(".")[0]).strip("_")[:40] or "data"
        spellings = (stem, f"{stem}_data", *(f"{stem}_{number}" for number in range(2, len(findings) + 2)))
        named[next(name for name in spellings if name not in named and name not in RESERVED)] = finding
    return named


def recipe_text(sources: dict[str, Finding], output: str) -> str:
    documents = [name for name, finding in sources.items() if not finding.conversations]
    chats = [name for name, finding in sources.items() if finding.conversations]
    lines = [*HEADER, _line("output", output, indent=0), "", "assets:"]
    trainable = {name for name, finding in sources.items() if finding.training_rows}
    for name in (*documents, *chats):
        lines += [*_source(name, sources[name], train_on_all=not trainable), ""]
    if trainable:  # A benchmark beside a corpus stays held out, and so gets no token asset of its own.
        documents, chats = (group if trainable.intersection(group) else [] for group in (documents, chats))
    unique = {"unique_documents": documents, "unique_chats": chats}
    for name, group in unique.items():
        if group:
            lines += [_line(name, None, "drops near-copies, so that no held-out row has a twin in training", indent=2)]
            lines += [_line("kind", "near_dedup"), _line("sources", group)]
            lines += [_line("threshold", CHAT_THRESHOLD), ""] if group is chats else [""]
    # A benchmark is named too, as what it holds out must stay out of the tokenizer's sample.
    train_on = [name for name in unique if unique[name]] + [
        name for name in sources if name not in (*documents, *chats)
    ]
    text_bytes = sum(finding.text_bytes / finding.share_read for finding in sources.values())
    vocab_size = min(32768, _power_of_two(max(512, text_bytes / TEXT_BYTES_PER_ENTRY / 2)))
    lines += [
        "  bpe:  # to use a model's own tokenizer, replace `train_on` and `vocab_size` with `pretrained: <hub id>`",
        _line("kind", "tokenizer"),
        _line("train_on", train_on),
        _line("vocab_size", vocab_size, "small, as there is little text" if vocab_size < 32768 else ""),
    ]
    if documents:
        lines += ["", "  shards:  # for pretraining: deduplicated, shuffled token ids"]
        lines += [_line("kind", "token_shards"), _line("sources", ["unique_documents"]), _line("tokenizer", "bpe")]
        lines += [_line("context", 1024, "tokens in a training window")]
    if chats:
        sizes = [size for name in chats for size in sources[name].row_bytes] or [0]
        # No row has more tokens than bytes, so at least the shortest fits.
        length = _power_of_two(max(2048, float(np.percentile(sizes, 95)) / BYTES_PER_TOKEN, min(sizes)))
        lines += ["", "  sft:  # for fine-tuning: packed conversations with loss masks"]
        lines += [_line("kind", "sft_pack"), _line("sources", ["unique_chats"]), _line("tokenizer", "bpe")]
        lines += [_line("sequence_length", length, "longer conversations are dropped and counted")]
    return "\n".join(lines) + "\n"


def _source(name: str, finding: Finding, *, train_on_all: bool) -> Iterator[str]:
    shape = finding.guess.shape
    shape_name = "conversations" if finding.conversations else "documents"
    yield _line(name, None, f"{shape_name}; columns read: {', '.join(finding.read or shape.values())}", indent=2)
    for key, value in finding.settings.items():
        comments = {next(iter(shape)): f"a guess: {finding.guess.reason}", "separator": "a guess: the files hold it"}
        yield _line(key, value, comments.get(key, ""))
    if unread := unread_summary(unread_in(finding.summaries)):
        yield f"    {_comment(f'Not read: {unread}. Name a column to read it, or list it under `ignore`.')}"
    if finding.exclude:
        yield _line("exclude", finding.exclude, "not data, or read by another source")
    if finding.bad_rows:
        allowance = (
            finding.bad_rows if finding.share_read == 1 else math.ceil(2 * finding.bad_rows / finding.share_read)
        )
        yield _line("max_bad_rows", allowance, f"dropped and listed; the first is in {finding.first_problem}")
    if train_on_all:
        yield _line("split", "train", "every row would be held out otherwise; remove this once you add training data")
    elif finding.split:
        yield _line("split", finding.split, "going by the name; make it `train` if that is wrong")
    elif finding.held_out:
        yield f"    {_comment(f'Held out, going by the name: {format_list(finding.held_out)}.')}"


def _line(key: str, value: object, comment: str = "", indent: int = 4) -> str:
    spelled = "" if value is None else f" {_yaml(value)}"
    return f"{' ' * indent}{_yaml(key)}:{spelled}" + (f"  {_comment(comment)}" if comment else "")


def _yaml(value: object) -> str:
    """On one line, and quoted where YAML would take it for something else."""
    style = None if str(value).isprintable() and "\\" not in str(value) else '"'
    return yaml.safe_dump([value], default_flow_style=True, default_style=style, allow_unicode=True, width=math.inf)[
        1:-2
    ]


def _comment(text: str) -> str:
    return "# " + "".join(character for character in " ".join(printable(text).split()) if character.isprintable())


def _power_of_two(least: float) -> int:
    return 1 << math.ceil(math.log2(least))
