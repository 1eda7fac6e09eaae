"""Copies the run history of release 0.1.0, which had a storage class of its own, into Dagster's default storage.

The tables are the same, and only the files differ. The old files stay until dagster.yaml has been rewritten, so a
migration that was cut short is simply done again. Then they move to a folder that nothing reads.
"""

from __future__ import annotations

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import yaml
from filelock import FileLock

from corpus_assets.core.atomic import replacing, sync
from corpus_assets.core.errors import CorpusError

RELEASED_MODULE = "corpus_assets.orchestration.storage"
RELEASED_COMMENT = "# The same tables as Dagster's SQLite storage, several times faster to write.\n"
DATABASES = {"runs.db": "history/runs.db", "events.db": "history/runs/index.db", "ticks.db": "schedules/schedules.db"}
DAGSTERS_FOLDERS = ("history", "schedules")
SET_ASIDE = "history-of-0.1.0"
UNFINISHED = "migration-unfinished"  # while this file exists, those folders are our incomplete copy


def migrate_released_history(settings: Path) -> None:
    home = settings.parent
    if _without_released_class(settings) is None and not (home / UNFINISHED).exists():
        return
    with FileLock(home / "create.lock"):
        if (new_settings := _without_released_class(settings)) is not None:
            if (home / "created").exists():  # release 0.1.0 made this file once its tables were complete
                _copy_history(home)
            with replacing(settings.resolve(), durable=True) as file:
                file.write(new_settings)
            sync(settings.resolve().parent)
        if (home / UNFINISHED).exists():
            _set_aside(home)
            (home / UNFINISHED).unlink()


def _set_aside(home: Path) -> None:
    """`dagster instance migrate` would take a runs.db in this place for one of Dagster 0.6, and fail on it."""
    (home / SET_ASIDE).mkdir(exist_ok=True)
    for name in ("created", *(database + ending for database in DATABASES for ending in ("", "-wal", "-shm"))):
        with suppress(FileNotFoundError):
            (home / name).rename(home / SET_ASIDE / name)
    sync(home)


def _without_released_class(settings: Path) -> bytes | None:
    """The file less its `instance_class`, with the user's own settings and comments. None if it is not 0.1.0's."""
    text = settings.read_bytes().decode(errors="replace")
    if RELEASED_MODULE not in text:
        return None
    try:
        values = yaml.safe_load(text)
        if values["instance_class"]["module"] != RELEASED_MODULE:
            return None
    except (yaml.YAMLError, LookupError, TypeError):
        return None
    del values["instance_class"]
    block = f"instance_class:\n  module: {RELEASED_MODULE}\n  class: Instance\n"
    edited = text.replace(RELEASED_COMMENT, "").replace(block, "")
    # A file that spells the block in another way keeps its settings, but loses its comments.
    return (edited if block in text else yaml.safe_dump(values, sort_keys=False)).encode()


def _copy_history(home: Path) -> None:
    folders = [home / name for name in DAGSTERS_FOLDERS]
    if not (home / UNFINISHED).exists() and any(folder.exists() for folder in folders):
        raise CorpusError(
            f"{home} holds two run histories: that of corpus-assets 0.1.0, and Dagster's own in history/ and "
            "schedules/. To keep the first, move those two folders away. To keep the second, remove `instance_class` "
            "from dagster.yaml."
        )
    (home / UNFINISHED).touch()
    sync(home)
    for folder in filter(Path.exists, folders):
        shutil.rmtree(folder)
    try:
        for old, new in DATABASES.items():
            (home / new).parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(home / old)) as source, closing(sqlite3.connect(home / new)) as copy:
                source.backup(copy)  # Unlike a copy of the file, this includes what is still in the write-ahead log.
        _split_by_run(home / DATABASES["events.db"])
    except sqlite3.Error as error:
        raise CorpusError(
            f"The run history in {home} cannot be migrated: {error}. If the disk is full, free some space; "
            "if the history is damaged, move that folder away. No asset is rebuilt for that."
        ) from error
    for folder in folders:
        for path in (*folder.rglob("*"), folder):
            sync(path)
    sync(home)


def _split_by_run(index: Path) -> None:
    """Dagster reads a run's log from a database named after the run, and adds the other tables when it opens it."""
    with closing(sqlite3.connect(index, isolation_level=None)) as events:
        [(table,)] = events.execute("SELECT sql FROM sqlite_master WHERE name = 'event_logs'")
        for (run_id,) in events.execute("SELECT DISTINCT run_id FROM event_logs").fetchall():
            events.execute("ATTACH ? AS run", [str(index.with_name(f"{run_id}.db"))])
            events.execute("PRAGMA run.synchronous = OFF")  # Every file is synced once, at the end.
            events.execute(table.replace("event_logs", "run.event_logs", 1))
            events.execute("INSERT INTO run.event_logs SELECT * FROM main.event_logs WHERE run_id = ?", [run_id])
            events.execute("DETACH run")
