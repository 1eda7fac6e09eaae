"""Multiple-choice questions: the ways to list choices, and to say which is right."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase

from corpus_assets.sources.columns.spellings import CHOICE_COLUMNS
from corpus_assets.sources.conversations import BadRow
from corpus_assets.sources.conversations.cells import Cells
from corpus_assets.sources.conversations.fields import as_text, decoded_if_json
from corpus_assets.sources.formats.base import folded


@dataclass(frozen=True)
class Choices:
    texts: list[str]
    labels: list[str]  # as the dataset has them; the prompt always has letters
    first_number: int = 0  # by which an answer names the first choice

    def listed(self) -> str:
        return "\n".join(self.line(position) for position in range(len(self.texts)))

    def line(self, position: int) -> str:
        return f"{ascii_uppercase[position]}. {self.texts[position]}"

    def are_listed_in(self, prompt: str) -> bool:
        lines = [line.rstrip() for line in prompt.splitlines()[1:]]
        return all(any(line.endswith(text.strip()) for line in lines) for text in self.texts)

    def spelled_out(self, answer: object, name: str, *, typed: bool) -> object:
        """The line of the choice that the answer names; an answer in other words as it is."""
        if answer in (-1, "-1") and "-1" not in self.texts:  # `datasets` marks a secret answer with -1.
            return None
        position = self._position_of(answer, name, typed=typed)
        if position is None and str(answer).isdecimal():
            raise BadRow(f"`{name}` is {answer}, but the {len(self.texts)} choices count from {self.first_number}")
        return answer if position is None else self.line(position)

    def _position_of(self, answer: object, name: str, *, typed: bool) -> int | None:
        """In a `typed` format, a choice's number can be told from a choice's text that is a number."""
        if isinstance(answer, bool) or not isinstance(answer, int | float | str):
            return None
        spelled = str(int(answer) if isinstance(answer, float) and answer.is_integer() else answer).strip()
        label = spelled.strip("().").upper()
        if label in self.labels:
            return self.labels.index(label)
        number = int(spelled) - self.first_number if spelled.isdecimal() and len(spelled) < 3 else -1
        by_number = number if 0 <= number < len(self.texts) else None
        by_text = next((position for position, text in enumerate(self.texts) if text.strip() == spelled), None)
        if by_number is None or by_text is None or by_number == by_text:
            return by_text if by_number is None else by_number
        if not typed:
            raise BadRow(
                f"`{name}` is {spelled}, which is the number of one choice and the text of another; "
                "give the answer as a letter, or save the rows as JSON Lines or Parquet"
            )
        return by_text if isinstance(answer, str) else by_number


def take_choices(cells: Cells) -> Choices | None:
    """From one column that lists them, or from a column for each."""
    for name, value in cells.of("choices"):
        if choices := _in_one_value(value):
            del cells.left[name]
            return choices
    columns = {folded(name): name for name, _ in cells.of("choice")}
    for family, first_number in CHOICE_COLUMNS.items() if columns else ():
        names = [columns[spelling] for spelling in takewhile(columns.__contains__, family)]
        choices = _checked([cells.left[name] for name in names], first_number=first_number)
        if choices and (family[0] != "a" or _are_no_operands(choices, cells)):
            for name in names:
                del cells.left[name]
            return choices
    return None


def _are_no_operands(choices: Choices, cells: Cells) -> bool:
    """Columns `a` and `b` may be the terms of a sum. Choices have a letter as their answer, or are three words."""
    answers = [str(value).strip("().").upper() for _, value in cells.of("answer") or cells.of("answer_key")]
    worded = len(choices.texts) > 2 and any(character.isalpha() for character in "".join(choices.texts))
    return worded or any(answer in choices.labels for answer in answers)


def _in_one_value(value: object) -> Choices | None:
    """From a list of texts, ARC's {text, label} either way round, or an object keyed by letter. Else None."""
    value = decoded_if_json(value)
    if isinstance(value, dict) and value.keys() == {"text", "label"}:
        return _checked(value["text"], value["label"])
    if isinstance(value, dict) and all(len(key) == 1 for key in map(str, value)):
        labels = sorted(key for key in value if value[key] is not None)
        return _checked([value[label] for label in labels], labels)
    if isinstance(value, list) and all(isinstance(each, dict) and each.keys() == {"text", "label"} for each in value):
        return _checked([each["text"] for each in value], [each["label"] for each in value])
    return _checked(value)


def _checked(texts: object, labels: object = None, first_number: int = 0) -> Choices | None:
    if not isinstance(texts, list) or not 2 <= len(texts) <= len(ascii_uppercase):
        return None
    labels = list(ascii_uppercase[: len(texts)]) if labels is None else labels
    if not isinstance(labels, list) or len(labels) != len(texts):
        return None
    if not all(isinstance(text, str | int | float) for text in texts):
        return None
    return Choices([as_text(text, "") for text in texts], [str(label).upper() for label in labels], first_number)
