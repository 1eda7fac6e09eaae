"""The columns of one row, by role. Whatever is not taken from it is left over, and so is unread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from corpus_assets.sources.conversations.fields import Findings, decoded_if_json

Cell = tuple[str, Any]  # a column's name in the file, and its value


@dataclass(slots=True)
class Cells:
    left: dict[str, Any]  # by column; only those that hold something
    roles: Mapping[str, Sequence[str]]  # the columns in each role
    named: Sequence[str] = ()  # the roles whose column the recipe names
    typed: bool = True  # false for CSV, in which every value is a string
    findings: Findings = field(default_factory=Findings)
    rivals: Sequence[dict[str, str]] = ()  # ways to read the row that would give different conversations

    def of(self, role: str) -> list[Cell]:
        if role not in self.roles:
            return []
        return [(name, self.left[name]) for name in self.roles[role] if name in self.left]

    def take(self, role: str) -> Cell:
        """The first value in this role, or None. Copies of it under other names are taken too."""
        cells = self.of(role)
        for name, value in cells:
            if value == cells[0][1]:
                del self.left[name]
            elif role not in self.named and role in ("messages", "prompt", "answer", "chosen"):
                pair = {key: self.roles[key][0] for key in ("prompt", "answer") if key in self.roles}
                self.rivals = [(pair if role in pair else {}) | {role: column} for column in (cells[0][0], name)]
        return cells[0] if cells else (role, None)

    def take_all(self, role: str) -> list[Cell]:
        return [(name, self.left.pop(name)) for name, _ in self.of(role)]

    def structured(self, value: object) -> Any:
        """In CSV, a list or an object can only be spelled in JSON. Elsewhere a string is text, whatever it spells."""
        return value if self.typed else decoded_if_json(value)
