"""The folder's one SQLite file. Keys and the spool share it, so that one commit can hold both."""

import asyncio
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sidecar.errors import ConfigError
from sidecar.state.folder import lock
from sidecar.state.worker import Worker

T = TypeVar("T")

FORMAT_VERSION = 1  # of the tables, and of all that is packed into their blobs
FILE_NAME = "state.sqlite"
PAGE_BYTES = 8192
CACHE_BYTES = 2 * 1024 * 1024
LOG_BYTES = 4 * 1024 * 1024  # what the write-ahead log grows to between checkpoints
DISK_ERRORS = OSError, sqlite3.Error, ConfigError

_VACUUM_PAGES = 256  # at a time
_SPARE_FILE_BYTES = 4 * 1024 * 1024
_SPARE_DISK_BYTES = 2 * LOG_BYTES

_TABLES = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE folder (id TEXT NOT NULL, keys_indexed_until INTEGER NOT NULL);
INSERT INTO folder VALUES (lower(hex(randomblob(12))), 0);

CREATE TABLE key_journal (written INTEGER PRIMARY KEY, entries BLOB NOT NULL);
CREATE TABLE key_index (hash INTEGER, written INTEGER, PRIMARY KEY (hash, written)) WITHOUT ROWID;

CREATE TABLE waiting (
    position INTEGER PRIMARY KEY, topic TEXT NOT NULL, accepted INTEGER NOT NULL, count INTEGER NOT NULL,
    unit INTEGER, parts INTEGER NOT NULL, caller TEXT NOT NULL, destination BLOB NOT NULL,
    records BLOB NOT NULL
);
CREATE INDEX waiting_by_topic ON waiting (topic);
CREATE INDEX waiting_by_unit ON waiting (unit) WHERE unit IS NOT NULL;
CREATE TABLE set_aside (
    position INTEGER PRIMARY KEY, topic TEXT NOT NULL, accepted INTEGER NOT NULL, count INTEGER NOT NULL,
    unit INTEGER, parts INTEGER NOT NULL, caller TEXT NOT NULL, cause TEXT NOT NULL, reason TEXT NOT NULL,
    destination BLOB NOT NULL, records BLOB NOT NULL
);
CREATE TABLE in_doubt (topic TEXT PRIMARY KEY, positions TEXT NOT NULL, note BLOB NOT NULL);
CREATE TABLE totals (
    place TEXT, topic TEXT, count INTEGER NOT NULL, size INTEGER NOT NULL, problem TEXT,
    PRIMARY KEY (place, topic)
) WITHOUT ROWID;
CREATE TABLE schemas (ref BLOB PRIMARY KEY, answer BLOB NOT NULL);
"""
# With these, a start need not count a backlog. A row's other columns and indexes take about 100 bytes.
_TOTALS = """
CREATE TRIGGER {place}_added AFTER INSERT ON {place} BEGIN
    INSERT INTO totals
    VALUES ('{place}', new.topic, new.count, 100 + length(new.destination) + length(new.records), NULL)
    ON CONFLICT (place, topic) DO UPDATE SET count = count + excluded.count, size = size + excluded.size;
END;
CREATE TRIGGER {place}_removed BEFORE DELETE ON {place} BEGIN
    UPDATE totals SET count = count - old.count, size = size - (
        SELECT 100 + length(destination) + length(records) FROM {place} WHERE position = old.position
    ) WHERE place = '{place}' AND topic = old.topic;
    DELETE FROM totals WHERE place = '{place}' AND topic = old.topic AND count = 0;
END;
"""


def connect(folder: Path) -> sqlite3.Connection:
    """Makes the file if there is none. Takes no lock on the folder."""
    file = folder / FILE_NAME
    if not file.exists():  # SQLite would let others read it
        file.touch(0o600)
    with ExitStack() as on_failure:
        # A cached statement would keep a copy of all the records that it was last given.
        db = sqlite3.connect(file, timeout=30, isolation_level=None, cached_statements=0)
        on_failure.callback(db.close)
        version = scalar(db, "PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise ConfigError(
                f"{file} has format version {version}, and this sidecar reads up to version "
                f"{FORMAT_VERSION}; run the release that wrote it, or a later one"
            )
        if not version:
            triggers = "".join(_TOTALS.format(place=place) for place in ("waiting", "set_aside"))
            db.executescript(f"{_TABLES}{triggers}PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
        db.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {LOG_BYTES}; PRAGMA synchronous = FULL;"
            f"PRAGMA cache_size = -{CACHE_BYTES // 1024}; PRAGMA temp_store = MEMORY;"
            f"PRAGMA wal_autocheckpoint = {LOG_BYTES // PAGE_BYTES - 6};"  # a page in the log has a header
            "PRAGMA secure_delete = FAST;"  # in full, it would take disk space to free some
        )
        on_failure.pop_all()
    return db


def scalar(db: sqlite3.Connection, query: str, *values: object) -> Any:
    row = db.execute(query, values).fetchone()
    return row and row[0]


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def used_bytes(db: sqlite3.Connection) -> int:
    return int(
        scalar(db, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    ) - _reusable_bytes(db)


def _reusable_bytes(db: sqlite3.Connection) -> int:
    return int(scalar(db, "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"))


def room_on_disk(db: sqlite3.Connection, folder: Path | None) -> int:
    """For more data, which is written twice. Some is kept spare, because even a deletion must be logged."""
    free = shutil.disk_usage(folder or "").free - _SPARE_DISK_BYTES
    reusable = _reusable_bytes(db)
    return min(free, (free + reusable - _SPARE_DISK_BYTES) // 2)


def give_space_back(db: sqlite3.Connection) -> bool:
    """One step; True if there is more to do. It moves pages, so it waits until a third of them are free."""
    if _reusable_bytes(db) <= _SPARE_FILE_BYTES + used_bytes(db) // 2:
        return False
    db.executescript(f"PRAGMA incremental_vacuum({_VACUUM_PAGES}); PRAGMA wal_checkpoint;")
    return True


class Database:
    """All work on the file is done on one thread, in turn. It opens when first used."""

    def __init__(self, find_folder: Callable[[], Path], *, synced: bool) -> None:
        """Unless `synced`, a commit outlives the process but perhaps not the machine."""
        self.synced = synced
        self.folder: Path | None = None
        self._find_folder = find_folder
        self._connection: sqlite3.Connection | None = None
        self._opened = ExitStack()
        self._thread = Worker("state")

    def run(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return self._thread.run(work, *arguments)

    def query(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Gives `work` the connection as its first argument."""
        return self.run(lambda: work(self.connection(), *arguments))

    def connection(self) -> sqlite3.Connection:
        """Only for work that `run` was given. Raises one of DISK_ERRORS."""
        if self._connection is None:
            self.folder = folder = self._find_folder()
            with ExitStack() as opened:
                opened.callback(os.close, lock(folder))
                db = connect(folder)
                opened.callback(db.close)
                if not self.synced:
                    db.execute("PRAGMA synchronous = NORMAL")
                self._connection, self._opened = db, opened.pop_all()
        return self._connection

    def held_bytes(self) -> int:
        return 0 if self._connection is None else CACHE_BYTES

    async def close(self) -> None:
        if self.folder is not None:
            await self.run(lambda: self._opened.close())
        self._thread.stop()
