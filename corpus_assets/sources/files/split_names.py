"""The splits that a dataset's authors declare: in the names of files and folders, or in a column."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from corpus_assets.sources.columns.spellings import SPLIT_NAME, SPLIT_NAMES, SPLIT_WORDS, meanings
from corpus_assets.sources.files.listing import ListedFile
from corpus_assets.sources.format import SPLITS, TRAIN
from corpus_assets.sources.formats import format_of

_SPLIT_OF = {word: SPLITS.index(split) for word, split in meanings(SPLIT_WORDS).items()}
_WORD = re.compile(r"[^\W\d_]+")


@dataclass
class NamedSplits:
    held_out: dict[str, int] = field(default_factory=dict)  # by file name
    # Files with a split's word in their name, but no training file beside them to show that it means one.
    doubtful: dict[str, int] = field(default_factory=dict)


def split_from_value(value: str) -> int | None:
    """The split that a cell names, such as `test` or `train_sft`. An empty one leaves the row to the usual rule."""
    splits = _splits_in(value)
    if not value.strip():
        return TRAIN
    return max(splits) if splits else None


def splits_by_name(files: Sequence[ListedFile], *, separated: bool = False) -> NamedSplits:
    """A file's own name counts, those of the folders below its root, and that of the root's last folder.

    Text files that are `separated` into many documents are data files like any other.
    """
    entries: dict[str, set[str]] = defaultdict(set)
    for file in files:
        for folder, name in _counted_names(file):
            entries[folder].add(name)
    training = {folder: {name for name in names if _splits_in(name) == {TRAIN}} for folder, names in entries.items()}
    found = NamedSplits()
    for file in files:
        names, doubt, in_training = _counted_names(file), None, False
        for depth, (folder, name) in enumerate(names):
            splits = _splits_in(name)
            if not any(splits):
                in_training |= bool(splits)
                continue
            if whole := SPLIT_NAME.fullmatch(name.lower().split(".")[0]):
                found.held_out[file.name] = _SPLIT_OF[whole[1]]
                break
            if TRAIN not in splits and _stands_beside(name, training[folder], page=_is_markdown(file.name)):
                found.held_out[file.name] = max(splits)
                break
            is_root = depth > file.below_root.count("/")
            alone = len(entries[names[0][0]]) == 1
            if not in_training and _looks_like_a_split(file, name, is_root=is_root, alone=alone, separated=separated):
                doubt = doubt or max(splits)
        else:
            if doubt:
                found.doubtful[file.name] = doubt
    return found


def _counted_names(file: ListedFile) -> list[tuple[str, str]]:
    """From the file's own name outwards, each with the folder that holds it. A bucket is no folder."""
    parts = file.name.split("/")
    first = max(len(parts) - file.below_root.count("/") - 2, 3 if "://" in file.name else 0)
    return [("/".join(parts[:depth]), parts[depth]) for depth in reversed(range(first, len(parts)))]


@lru_cache(maxsize=4096)
def _splits_in(name: str) -> frozenset[int]:
    return frozenset(_SPLIT_OF[word] for word in _WORD.findall(name.lower()) if word in _SPLIT_OF)


def _stands_beside(name: str, training_names: set[str], *, page: bool) -> bool:
    """Of Markdown pages, `dev-guide.md` and `dev-docs/` do not become splits by lying beside `how-to-train.md`."""
    if page:
        return _without_split_words(name) in map(_without_split_words, training_names)
    return bool(training_names)


def _without_split_words(name: str) -> str:
    return _WORD.sub(lambda word: "*" if word[0] in _SPLIT_OF else word[0], name.lower())


def _is_markdown(name: str) -> bool:
    return name.lower().endswith((".md", ".markdown"))


def _looks_like_a_split(file: ListedFile, name: str, *, is_root: bool, alone: bool, separated: bool) -> bool:
    """Whether to stop and ask. Documents, and the folder that a project happens to lie in, are named freely."""
    if is_root and re.split(r"[-_. ]", name.lower())[-1] not in SPLIT_NAMES:
        return False
    if format_of(file.name)[0] != "text" or separated:
        return True
    is_own_name = file.name.endswith(name)
    return (
        not _is_markdown(file.name)
        and is_own_name
        and (alone or any(part in _SPLIT_OF for part in name.lower().split(".")))
    )
