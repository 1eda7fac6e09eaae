"""Keeps the SQLite connections of Dagster's storage open for the length of a run, through SQLAlchemy's events.

Dagster connects anew for every statement, and SQLite then syncs the disk several times for each of them. On a busy
disk that was four fifths of a small build's time.
"""

from __future__ import annotations

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from sqlalchemy import Engine, event


class _PooledConnection(sqlite3.Connection):
    def __init__(self, path: str, **options: Any) -> None:
        super().__init__(path, **options)
        self.path = path
        self.idle: list[_PooledConnection] | None = None  # where it goes instead of being closed
        self._changes_announced = 0
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def cursor(self, *arguments: Any) -> Any:
        cursor = super().cursor(*arguments)
        self._cursors.add(cursor)
        return cursor

    def close(self) -> None:
        if self.idle is None:
            super().close()
            return
        while self._cursors:  # One with rows left to read would hide what other processes write from now on.
            self._cursors.pop().close()
        self.rollback()
        if self.total_changes != self._changes_announced:
            self._changes_announced = self.total_changes
            # The UI follows a run by watching this file, but an open connection writes to the write-ahead log.
            with suppress(OSError):
                os.utime(self.path)
        self.idle.append(self)


@contextmanager
def pooled_connections(home: Path) -> Iterator[None]:
    """Only databases below `home` are affected."""
    idle: defaultdict[str, list[_PooledConnection]] = defaultdict(list)
    opened: list[_PooledConnection] = []

    def connect(dialect: Any, _record: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        if dialect.name != "sqlite" or not (path := arguments[0]).startswith(f"{home}{os.sep}"):
            return None
        with suppress(IndexError):
            return idle[path].pop()
        connection = _PooledConnection(path, **options | {"check_same_thread": False})
        opened.append(connection)
        connection.idle = idle[path]
        # With a write-ahead log, a power cut may then lose the last events, but cannot corrupt the file.
        connection.execute("PRAGMA synchronous = NORMAL")
        with suppress(sqlite3.OperationalError):  # Another process is creating the database, and sets the same mode.
            connection.execute("PRAGMA journal_mode = WAL")
        return connection

    event.listen(Engine, "do_connect", connect)
    try:
        yield
    finally:
        event.remove(Engine, "do_connect", connect)
        for connection in opened:
            connection.idle = None
        for connections in idle.values():
            for connection in connections:
                connection.close()
