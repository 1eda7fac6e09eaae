"""Works out which of a file's columns have which role."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import format_list
from corpus_assets.sources.columns.spellings import COLUMNS, SHAPES
from corpus_assets.sources.format import Columns
from corpus_assets.sources.formats.base import Layout, Wanted, folded
from corpus_assets.sources.settings import CONVERSATION_ROLES, NAMED_ROLES, Source

Roles = dict[str, list[str]]  # the columns in each role, by their names in the file
Shape = dict[str, str]  # a column for each role of one way to read a row
OF_ANY_ROW = ("split_by", "split_column", "kind", "id")  # their columns may have a second role
_SHAPE_ROLES = frozenset(role for shape in SHAPES for role in shape)


class ColumnsMissing(CorpusError):
    """Later rows of the file may yet have them."""


def choose_columns(layout: Layout, settings: Source, file: str) -> Columns:
    """Whether the file holds documents or conversations. Which columns a row has is settled row by row."""
    names = layout.names
    named = {
        role: _find(names, wanted) or _refuse_name(layout, file, role, wanted)
        for role in NAMED_ROLES
        if (wanted := getattr(settings, role))
    }
    ignore = tuple(sorted(map(folded, settings.ignore or ())))
    columns = Columns(**named, named=tuple(named), ignore=ignore)
    roles = roles_among(names, columns)
    shapes = shapes_in(roles)
    if not shapes:
        raise ColumnsMissing(
            f"{file} has no column with a usual name for text. {_seen(layout)} Name yours in the source with "
            "`text:`, `messages:`, or `prompt:` and `answer:`. If the file is not data, list it under `exclude`."
        )
    if "text" in shapes[0] and "text" not in shapes[-1]:
        raise CorpusError(ambiguity_message(file, shapes))
    read = ("text", "split_by", "split_column") if "text" in shapes[0] else roles
    if twice := [name for role in read for name in roles.get(role, ()) if names.count(name) > 1]:
        raise CorpusError(f"{file} has more than one column named {twice[0]!r}. Rename all but one.")
    found = {role: name for role, name in shapes[0].items() if role in ("text", "messages")}
    return Columns(**found | named, named=tuple(named), ignore=ignore)


def shapes_in(roles: Roles) -> list[Shape]:
    """Each way to read a row that has these columns, documents first."""
    return [
        dict(zip(shape, names, strict=True))
        for shape in SHAPES
        for names in product(*(roles.get(role, ())[: 1 if role == "choice" else None] for role in shape))
    ]


def ambiguity_message(place: str, shapes: Sequence[Shape]) -> str:
    fields = [
        ", ".join(f"{role}: {name}" for role, name in shape.items())
        if shape.keys() <= set(NAMED_ROLES)
        else f"ignore: [{shapes[0].get('text', '')}]"
        for shape in shapes
    ]
    options = " or ".join(f"`{each}`" for each in dict.fromkeys(fields))
    return f"{place} can be read in more than one way. Add {options} to the source."


@lru_cache(maxsize=64)
def spellings_of(columns: Columns) -> dict[str, tuple[str, ...]]:
    """The folded names that each role may have in this file."""
    given = {role: folded(name) for role, name in columns.by_role().items()}
    claimed = {name for role, name in given.items() if role not in OF_ANY_ROW}
    spellings = {}
    for role in _open_roles(columns):
        usual = () if role in columns.named else COLUMNS.get(role, ())
        usual = tuple(name for name in usual if name not in claimed and name not in columns.ignore)
        spellings[role] = (given[role], *usual) if role in given else usual
    return spellings


def _open_roles(columns: Columns) -> list[str]:
    """Naming the columns of one shape rules out the others."""
    if "text" in columns.named:
        return ["text", *OF_ANY_ROW]
    closed = {"text"} if set(columns.named) & set(CONVERSATION_ROLES) else set()
    closed |= {"prompt", "stem"} if "messages" in columns.named else set()
    closed |= {"messages", "stem"} if "prompt" in columns.named else set()
    return [role for role in (*COLUMNS, "split_by") if role not in closed]


def roles_among(names: Iterable[str], columns: Columns) -> Roles:
    """In each role, the column with the very name that was given comes first, then the others in the table's order."""
    present: dict[str, list[str]] = {}
    given = columns.by_role().values()
    for name in sorted(set(names), key=lambda name: (name not in given, name)):
        present.setdefault(folded(name), []).append(name)
    roles = {
        role: [name for spelling in spellings for name in present.get(spelling, ())]
        for role, spellings in spellings_of(columns).items()
    }
    return {role: found for role, found in roles.items() if found}


def wanted_for_text(columns: Columns) -> Wanted:
    """What the text of a row depends on."""
    roles = [role for role in spellings_of(columns) if role not in OF_ANY_ROW] if columns.conversation else ["text"]
    return Wanted(_names_in(columns, roles))


def wanted_for_scan(columns: Columns) -> Wanted:
    """All that can have a role, and a count of the rest. Among documents, a conversation must be noticed too."""
    roles = [role for role in spellings_of(columns) if columns.conversation or role in (*OF_ANY_ROW, *_SHAPE_ROLES)]
    names = _names_in(columns, [role for role in roles if role != "id"])
    return Wanted(names, count_others=True, uncounted=frozenset(columns.ignore) | _names_in(columns, ["id"]))


def _names_in(columns: Columns, roles: Iterable[str]) -> frozenset[str]:
    return frozenset(name for role in roles for name in spellings_of(columns)[role])


def _find(names: list[str], wanted: str) -> str | None:
    return wanted if wanted in names else next((name for name in names if folded(name) == folded(wanted)), None)


def _refuse_name(layout: Layout, file: str, role: str, wanted: str) -> str:
    close = difflib.get_close_matches(wanted, layout.names[:1000], n=1)
    fix = f"The likely fix is `{role}: {close[0]}`." if close else f"Set `{role}:` to one of them."
    raise ColumnsMissing(f"{file} has no column {wanted!r}. {_seen(layout)} {fix}")


def _seen(layout: Layout) -> str:
    header = " (its first row is taken as the header)" if layout.dialect is not None else ""
    outer_first = sorted(layout.names, key=lambda name: name.count("."))
    return f"Its columns are{header}: {format_list([repr(name[:60]) for name in outer_first], 30)}."
