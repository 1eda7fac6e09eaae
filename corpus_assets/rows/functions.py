"""A user's function, named in a recipe as `file.py:name`."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from modulefinder import ModuleFinder
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import Any

import pyarrow as pa

from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.rows.batch import RowBatch, RowError
from corpus_assets.rows.verdicts import listed

_loading = Lock()
_loaded: dict[tuple[Path, str], Any] = {}


@dataclass(frozen=True)
class UserFunction:
    """It can be sent to workers, which import the file themselves."""

    spelled: str
    path: Path
    modules: tuple[str, ...]  # the user's own that it imports
    hashes: dict[str, str]  # of its file and theirs
    params: dict[str, Any]
    batched: bool

    @property
    def name(self) -> str:
        return self.spelled.rpartition(":")[2]

    @property
    def version(self) -> object:
        return self.spelled, self.hashes, self.params, self.batched

    def __call__(self, batch: RowBatch) -> list[Any]:
        """Its answer for each row."""
        function = self.load()
        if not self.batched:
            return [self._call(function, row, position) for position, row in enumerate(batch.dicts())]
        answers = self._call(function, batch.table(), 0)
        if isinstance(answers, pa.Table | pa.RecordBatch):
            wanted = "messages" if batch.is_conversation else "text"
            answers = answers[wanted] if wanted in answers.column_names else answers
        return listed(answers, len(batch), self.spelled)

    def _call(self, function: Callable[..., Any], argument: Any, position: int) -> Any:
        try:
            return function(argument, **self.params)
        except (Exception, SystemExit) as error:
            batch = " on the batch that starts here" if self.batched else ""
            raise RowError(position, f"{self.spelled} raised {self._described(error)}{batch}.") from None

    def _described(self, error: BaseException) -> str:
        own = {str(self.path.parent / name) for name in self.hashes} | {str(self.path)}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
        place = f", in {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
        return f"{type(error).__name__}: {str(error)[:500]}{place}"

    def load(self) -> Callable[..., Any]:
        with _loading:
            if (key := (self.path, cache_key(self.hashes))) not in _loaded:
                _loaded[key] = self._imported()
        if not callable(function := getattr(_loaded[key], self.name, None)):
            raise CorpusError(f"{self.path} has no function {self.name}. Check the name after the colon.")
        return function

    def _imported(self) -> Any:
        """Afresh: a process may hold an earlier version, and a .pyc file misses an edit within one second."""
        for name in self.modules:
            sys.modules.pop(name, None)
        if (folder := str(self.path.parent)) in sys.path:
            sys.path.remove(folder)
        sys.path.insert(0, folder)
        importlib.invalidate_caches()
        for source in self.hashes:
            with suppress(OSError):
                os.unlink(importlib.util.cache_from_source(str(self.path.parent / source)))
        module = ModuleType(f"corpus_assets_function_{self.path.stem}")
        module.__file__, sys.modules[module.__name__] = str(self.path), module
        try:
            exec(compile(self.path.read_bytes(), str(self.path), "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise CorpusError(f"Importing {self.path.name} raised {self._described(error)}.") from None
        return module


def user_function(job: Job[Any], spelled: str) -> UserFunction:
    """The entry's settings give its `params` and `batched`."""
    path = job.recipe.resolve(spelled.rpartition(":")[0]).resolve()
    if not path.is_file():
        raise CorpusError(f"{spelled}: {path} does not exist. Paths are relative to the recipe file.")
    finder = ModuleFinder([str(path.parent)])
    try:
        finder.run_script(str(path))
    except SyntaxError as error:
        raise CorpusError(f"{error.filename} line {error.lineno}: {error.msg}. Mend it.") from None
    files = {name: Path(file) for name, module in finder.modules.items() if (file := vars(module)["__file__"])}
    hashes = {file.relative_to(path.parent).as_posix(): job.digests.of(file) for file in sorted(files.values())}
    modules = tuple(name for name in files if name != "__main__")
    return UserFunction(spelled, path, modules, hashes, job.settings.params, job.settings.batched)
