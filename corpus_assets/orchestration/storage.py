"""Dagster's SQLite tables, behind connections that stay open.

Dagster's own SQLite storage makes a database for each run, and for each event an engine, a connection, a compiled
statement and a sync. A rebuild with nothing to do would spend most of its time on that. The tables and queries here
are Dagster's. Its storage base classes have no public path, which is why pyproject.toml pins its minor release.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as db
import yaml
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.event_log import SqlEventLogStorage, SqlEventLogStorageMetadata, SqlPollingEventWatcher
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs import RunStorageSqlMetadata, SqliteRunStorage
from dagster._core.storage.schedules import ScheduleStorageSqlMetadata, SqliteScheduleStorage
from dagster._core.storage.sql import get_alembic_config, run_alembic_upgrade
from dagster._core.storage.sqlite import LAST_KNOWN_STAMPED_SQLITE_ALEMBIC_REVISION, SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from dagster._serdes import ConfigurableClassData
from filelock import FileLock


class _Database:
    def __init__(self, path: Path) -> None:
        url = db.URL.create("sqlite", database=str(path))
        self.engine = db.create_engine(url, max_overflow=-1, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS})
        # With a write-ahead log, a power cut may then lose the last events, but cannot corrupt the file.
        db.event.listen(self.engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=NORMAL"))

    def create(self, tables: db.MetaData) -> None:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            connection.exec_driver_sql("BEGIN")
            tables.create_all(connection)
            # Finding the newest revision means importing every migration. Those after this one can be run twice.
            connection.exec_driver_sql(
                "CREATE TABLE IF NOT EXISTS alembic_version AS SELECT ? AS version_num",
                (LAST_KNOWN_STAMPED_SQLITE_ALEMBIC_REVISION,),
            )

    def connect(self) -> AbstractContextManager[db.Connection]:
        return self.engine.begin()

    def dispose(self) -> None:
        self.engine.dispose()


class _Runs(_Database, SqliteRunStorage):  # type: ignore[misc]
    def __init__(self, path: Path) -> None:
        _Database.__init__(self, path)
        SqliteRunStorage.__init__(self, str(self.engine.url))


class _Ticks(_Database, SqliteScheduleStorage):  # type: ignore[misc]
    def __init__(self, path: Path) -> None:
        _Database.__init__(self, path)
        SqliteScheduleStorage.__init__(self, str(self.engine.url))


class _Events(_Database, SqlEventLogStorage):
    def __init__(self, path: Path) -> None:
        _Database.__init__(self, path)
        SqlEventLogStorage.__init__(self)  # type: ignore[no-untyped-call, arg-type]
        self._watcher = SqlPollingEventWatcher(self)

    def run_connection(self, run_id: str | None) -> AbstractContextManager[db.Connection]:
        return self.connect()

    def index_connection(self) -> AbstractContextManager[db.Connection]:
        return self.connect()

    @cached_property
    def _tables(self) -> list[str]:
        return db.inspect(self.engine).get_table_names()

    def has_table(self, table_name: str) -> bool:
        return table_name in self._tables

    def upgrade(self) -> None:
        with self.connect() as connection:
            run_alembic_upgrade(get_alembic_config(sqlite_event_log.__file__), connection)

    def watch(self, run_id: str, cursor: str | None, callback: Any) -> None:
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: Any) -> None:
        self._watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        self._watcher.close()
        super().dispose()


class Storage(DagsterSqliteStorage):
    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        self.base_dir, self._inst_data = base_dir, inst_data
        home = Path(base_dir)
        runs, events, ticks = _Runs(home / "runs.db"), _Events(home / "events.db"), _Ticks(home / "ticks.db")
        self._run_storage, self._event_log_storage, self._schedule_storage = runs, events, ticks  # type: ignore[assignment]
        # The parent would open storages of its own, so its initialiser is skipped.
        super(DagsterSqliteStorage, self).__init__()  # type: ignore[no-untyped-call]
        with FileLock(home / "create.lock"):
            if not (home / "created").exists():
                runs.create(RunStorageSqlMetadata)
                events.create(SqlEventLogStorageMetadata)
                ticks.create(ScheduleStorageSqlMetadata)
                for mark_as_migrated in (
                    *(runs.migrate, runs.optimize, ticks.migrate, ticks.optimize),
                    *(events.reindex_events, events.reindex_assets),
                ):
                    mark_as_migrated()
                (home / "created").touch()

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Any) -> Storage:
        return cls(config_value["base_dir"], inst_data)


class Instance(dg.DagsterInstance):
    """Names the storage by the folder that dagster.yaml is found in, so that the project can be moved or copied."""

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        return {}

    @staticmethod
    def config_defaults(base_dir: str) -> Mapping[str, ConfigurableClassData | None]:
        storage = ConfigurableClassData(__name__, Storage.__name__, yaml.safe_dump({"base_dir": base_dir}))
        return {**InstanceRef.config_defaults(base_dir), "storage": storage}
