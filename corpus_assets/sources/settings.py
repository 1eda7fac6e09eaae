from __future__ import annotations

import codecs
import glob
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from corpus_assets.core.settings import Count, OneOrMore, Refers, Settings, Share
from corpus_assets.sources.columns.spellings import SPLIT_NAME

Sources = Annotated[OneOrMore, Refers("rows")]
CONVERSATION_ROLES = (
    *("messages", "prompt", "think", "answer", "system", "context", "history", "tools"),
    *("chosen", "rejected", "label"),
)
NAMED_ROLES = ("text", *CONVERSATION_ROLES, "split_by", "split_column", "id")


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is no text encoding; try utf-8, utf-16, cp1252 or gb18030") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _places(patterns: list[str]) -> list[str]:
    """No message repeats a URL, which may hold a secret."""
    for pattern in patterns:
        if url := re.fullmatch(r"(\w+)://([^/]*)(.*)", pattern, re.DOTALL):
            if url[1] not in ("s3", "gs", "hf"):
                raise ValueError(f"{url[1]}:// is not read; use s3://, gs:// or hf://, or download the files")
            if ":" in url[2] or re.search(r"\?.*=", url[2] + url[3]):
                raise ValueError(
                    "a URL is recorded in manifests, so it may hold no credentials; set them in the environment"
                )
        elif not pattern.strip() or "\0" in pattern:
            raise ValueError("a path is empty or holds a zero byte; for the recipe's own folder write `.`")
    return patterns


def _delimiter(value: str) -> str:
    value = value.replace("\\t", "\t")  # YAML leaves the escape as it is, outside double quotes
    if len(value) != 1 or not value.isascii() or value in '"\r\n\0':
        raise ValueError('give one ASCII character, such as ";" or "\\t"')
    return value


def _separator(value: str) -> str:
    """YAML leaves an escape as it is, outside double quotes."""
    return value.replace("\\n", "\n").replace("\\f", "\f").replace("\r\n", "\n")


def _names_a_split(pattern: str) -> bool:
    """Going by the names that can hold a file out: those from the last folder before any wildcard on."""
    parts = pattern.partition("://")[2].split("/")[1:] if "://" in pattern else pattern.split("/")
    parts = [part.lower() for part in parts if part] or [""]
    wild = [position for position, part in enumerate(parts) if glob.has_magic(part)]
    root_end = wild[0] if wild else len(parts) - ("." in parts[-1])
    names = (re.sub(r"[*?]+|\[.*?\]", "0", part).split(".")[0] for part in parts[max(0, root_end - 1) :])
    return any(map(SPLIT_NAME.fullmatch, names))


class Source(Settings):
    """The rows of some files: each hashed, given a split and accounted for."""

    stage = "corpus_assets.sources.build:STAGE"
    checks = "corpus_assets.sources.checks:CHECKS"
    group = "sources"
    reads_files = True
    produces = "rows"

    kind: Literal["source"]
    files: Annotated[OneOrMore, AfterValidator(_places)] = Field(
        description="A path, folder, glob or URL (s3://, gs://, hf://), or a list of them."
    )
    exclude: OneOrMore | None = Field(None, description="Names or globs of files and folders to leave out.")
    format: Literal["parquet", "jsonl", "json", "csv", "tsv", "arrow", "text"] | None = Field(
        None, description="Read every file as this, whatever its name ends in."
    )
    text: str | None = Field(None, description="The column that holds a document; `a.b` is a nested one.")
    messages: str | None = Field(None, description="The column that holds a conversation.")
    prompt: str | None = Field(None, description="The column that holds the user's turn.")
    think: str | None = Field(None, description="The column that holds the reasoning before `answer`.")
    answer: str | None = Field(None, description="The column that holds the assistant's turn.")
    system: str | None = Field(None, description="The column that holds a system prompt.")
    context: str | None = Field(None, description="The column that holds a passage or an input for the user's turn.")
    history: str | None = Field(None, description="The column that holds earlier turns.")
    tools: str | None = Field(None, description="The column that holds tool definitions.")
    chosen: str | None = Field(None, description="The column that holds the better answer, which is trained on.")
    rejected: str | None = Field(None, description="The column that holds the worse answer, which is not.")
    label: str | None = Field(None, description="The column that is false for an undesirable conversation.")
    id: str | None = Field(None, description="The column that identifies a row, which `show` prints.")
    ignore: OneOrMore | None = Field(None, description="Columns and keys to leave alone, understood or not.")
    separator: Annotated[str, Field(min_length=1), AfterValidator(_separator)] | None = Field(
        None, description="What stands between the documents of a text file."
    )
    split_column: str | None = Field(None, description="The column that says `train`, `validation` or `test`.")
    split_by: str | None = Field(None, description="Rows with equal values in this column share a split.")
    validation: Share = Field(0.005, description="The share of split keys held out for validation.")
    test: Share = Field(0.005, description="The share of split keys held out for test.")
    split: Literal["train", "validation", "test"] | None = Field(None, description="Put every row in this split.")
    encoding: Annotated[str, AfterValidator(_text_encoding)] = Field("utf-8", description="The files' text encoding.")
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = Field(
        None, description="What separates CSV or TSV fields; by default the tab, comma, `;` or bar in the header."
    )
    quoted: bool = Field(True, description="Whether a double quote that starts a CSV or TSV field encloses it.")
    max_bad_rows: Count = Field(0, description="How many unreadable rows to drop and list before failing.")
    allow_special_tokens: bool = Field(False, description="Encode special tokens' spellings as those tokens.")
    manifest: str | None = Field(None, description="A `sha256sum` listing that the files must match.")

    @property
    def is_holdout(self) -> bool:
        return self.split != "train" if self.split else all(map(_names_a_split, self.files))

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for field in CONVERSATION_ROLES:
            if self.text and getattr(self, field):
                yield field, "cannot go with `text`, which reads documents; keep one of them"
        if self.messages and self.prompt:
            yield "prompt", "cannot go with `messages`; keep one of `text`, `messages` and `prompt`"
        if self.prompt and not (self.answer or self.chosen):
            yield "prompt", "needs `answer` or `chosen` beside it; name that column too"
        if self.answer and not (self.prompt or self.messages):
            yield "answer", "needs `prompt` or `messages` beside it; name that column too"
        ignored = {name.casefold() for name in self.ignore or ()}
        for field in NAMED_ROLES:
            if (getattr(self, field) or "").casefold() in ignored:
                yield field, "names a column that is also under `ignore`; remove one of them"
        if self.validation + self.test > 1:
            yield "validation", "and `test` add up to more than 1; they are shares, so 0.01 is 1%"
        for field in ("validation", "test", "split_column"):
            if self.split and field in self.model_fields_set:
                yield field, "has no effect beside `split`; remove one of them"
