"""Turns blocks of columns into rows' texts. A conversation's text is its JSON, in one fixed shape."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, strings
from corpus_assets.sources.columns.roles import OF_ANY_ROW, Roles, Shape, roles_among, shapes_in
from corpus_assets.sources.columns.values import column_values, first_filled
from corpus_assets.sources.conversations import BadRow, split_key
from corpus_assets.sources.conversations.cells import Cells
from corpus_assets.sources.conversations.fields import Findings
from corpus_assets.sources.conversations.preferences import to_preference
from corpus_assets.sources.conversations.rows import to_conversation
from corpus_assets.sources.format import FLAGGED_REPLY, UNDESIRABLE, Content
from corpus_assets.sources.formats.base import Block, has_value
from corpus_assets.sources.formats.columnar import have_values
from corpus_assets.sources.formats.json_rows import TOO_DEEP


@dataclass
class Batch:
    block: Block
    roles: Roles
    texts: pa.LargeStringArray  # empty where the row is blank or bad
    keys: pa.LargeStringArray | None = None  # the default split keys, where they are not the texts
    flags: Array | int = 0
    unread: dict[str, Any] = field(default_factory=dict)  # for each of the block's columns and keys, the rows
    rivals: list[Shape] = field(default_factory=list)  # ways to read some row that would give different texts
    origins: list[tuple[int, Block]] = field(default_factory=list)  # the blocks that it joins, each with its piece


def document_batch(block: Block, content: Content) -> Batch:
    roles = roles_among(block.columns, content.columns)
    names = roles.get("text", [])
    texts, differing = first_filled(block, names)
    batch = Batch(block, roles, texts)
    if "text" in content.columns.named:
        batch.unread |= differing
    elif differing:
        batch.rivals = [{"text": name} for name in names]
    read = {name for role in ("text", *OF_ANY_ROW) for name in roles.get(role, ())}
    present = {name: have_values(column) for name, column in block.columns.items() if name not in read}
    batch.unread |= {name: np.flatnonzero(mask) for name, mask in present.items()}
    for shape in shapes_in({role: [name for name in found if name in present] for role, found in roles.items()}):
        if np.all([present[name] for name in shape.values()], axis=0).any():
            batch.rivals = [{"text": content.columns.text or ""}, shape]
    return batch


def conversation_batch(
    block: Block, content: Content, positions: Iterable[int], *, with_preference: bool = False
) -> Batch:
    """Of the rows at these positions."""
    columns, roles = content.columns, roles_among(block.columns, content.columns)
    batch = Batch(block, roles, strings([]))
    for name in roles.get("text", ()):
        if have_values(block.columns[name]).any() and not batch.rivals:
            batch.rivals = [{"text": name}, *(shape for shape in shapes_in(roles) if "text" not in shape)]
    values = _values_by_name(block, roles)
    beside = {name for role in OF_ANY_ROW for name in roles.get(role, ())}
    ignore, typed = frozenset(columns.ignore), content.dialect is None
    texts, keys, flags = [], [], []
    for position in positions:
        filled = {name: value for name, column in values if _is_filled(value := column[position])}
        cells, conversation = Cells(filled, roles, columns.named, typed, Findings(ignore)), None
        try:
            conversation = to_preference(cells) if with_preference else to_conversation(cells)
            texts.append(msgspec.json.encode(conversation) if conversation else b"")
        except (BadRow, RecursionError) as error:
            block.problems.setdefault(position, TOO_DEEP if isinstance(error, RecursionError) else str(error))
            texts.append(b"")
            conversation = None
        keys.append(split_key(conversation) if conversation else "")
        flags.append(
            UNDESIRABLE * ("label" in conversation) | FLAGGED_REPLY * cells.findings.flagged if conversation else 0
        )
        batch.rivals = batch.rivals or list(cells.rivals)
        if conversation and (cells.left or cells.findings.unread):  # A row that is dropped is listed as a whole.
            left = (name for name, value in cells.left.items() if name not in beside and has_value(value))
            for name in cells.findings.unread.union(left):
                batch.unread.setdefault(name, []).append(position)
    batch.texts, batch.keys, batch.flags = strings(texts), strings(keys), np.array(flags, np.uint8)
    return batch


def _values_by_name(block: Block, roles: Roles) -> list[tuple[str, list[Any]]]:
    """Of images and audio, all that matters is whether a row has any."""
    names = dict.fromkeys(name for role, found in roles.items() if role not in OF_ANY_ROW for name in found)
    return [
        (name, [present or None for present in have_values(block.columns[name]).tolist()])
        if name in roles.get("media", ())
        else (name, column_values(block, name))
        for name in names
    ]


def _is_filled(value: object) -> bool:
    """Unlike `has_value`, it takes `[]` as a string for a text, which an answer may well be."""
    return value != "" if type(value) is str else has_value(value)
