"""Keys in the state folder.

Keys are random, so putting each in a B-tree as it came would rewrite a page for each. A commit therefore
appends one row to a journal, whose id is the time in microseconds. Memory knows the rows of the latest keys,
and those are added to the index many at a time. All that touches the file runs on the database's thread.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial, reduce
from itertools import islice
from operator import ior

import msgspec

from sidecar import metrics, tasks
from sidecar.config import IdempotencySettings
from sidecar.errors import Refused, Unavailable
from sidecar.state.database import (
    DISK_ERRORS,
    FILE_NAME,
    Database,
    give_space_back,
    room_on_disk,
    scalar,
    transaction,
    used_bytes,
)
from sidecar.state.groups import Groups
from sidecar.state.key_filter import HASHES, KeyFilter, hashes_of
from sidecar.state.keys import NO_ENTRY, Change, no_room, pack

log = logging.getLogger(__name__)

_UNINDEXED_BYTES = 200  # of memory for each key, with its share of what indexing takes
_UNWRITTEN_BYTES = 300  # beside the entry
_INDEX_AT_BYTES = 8 * 1024 * 1024
_ROW_KEYS = 256  # a retry reads the whole of its row
_INDEX_STEP = 2048  # keys
_MAX_FILTER_BYTES = 32 * 1024 * 1024
_EXPIRY_STEP = 256  # rows
_SWEEP_STEP = HASHES // 256

_unpack_row = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode


def _json(numbers: object) -> str:
    """A list goes to SQLite as one value: each step of a statement would wait for the GIL."""
    return msgspec.json.encode(numbers).decode()


def _in_rows(entries: dict[bytes, bytes]) -> list[dict[bytes, bytes]]:
    if len(entries) <= _ROW_KEYS:
        return [entries] if entries else []
    items = iter(entries.items())
    return [dict(islice(items, _ROW_KEYS)) for _ in range(0, len(entries), _ROW_KEYS)]


class LocalKeys:
    shared = False

    def __init__(self, database: Database, settings: IdempotencySettings) -> None:
        self._database = database
        self._settings = settings
        self._finds = Groups[bytes, bytes](partial(database.run, self._find))
        self._saves = Groups[dict[bytes, bytes], bool](partial(database.run, self._save))
        self._tidying = asyncio.Lock()
        self._upkeep: asyncio.Task[None] | None = None
        self._unindexed: dict[bytes, int] = {}  # each key's latest row
        self._unwritten: dict[bytes, tuple[int, bytes]] = {}  # with their times, the oldest first
        self._unwritten_bytes = 0
        self._filter: KeyFilter | None = None  # of all keys in the index, and some that have expired
        self._filter_bytes = min(settings.max_bytes // 4, _MAX_FILTER_BYTES)
        self._filter_due_at = 0.0
        self._last_written = 0
        self._swept_until = 0
        self._loaded = False
        self._disk_full = ""  # why, if it is
        self._problem = ""  # why the disk takes no keys
        metrics.gauge(
            "idempotency_keys_in_memory_only",
            "Keys that the disk did not take, and that a restart would forget.",
            lambda: len(self._unwritten),
        )

    def surely_lacks(self, key: bytes) -> bool:
        # The order matters: the other thread moves a key from each of these only once it is in the next.
        if self._problem or self._unwritten or key in self._unindexed or (indexed := self._filter) is None:
            return False
        return indexed.lacks(key)

    def find(self, key: bytes) -> Awaitable[bytes]:
        if self._upkeep is None:
            self._upkeep = tasks.repeat(0.5, self.tidy)
        return self._finds.add(key)

    def claim(self, changes: list[Change]) -> Awaitable[bool]:
        return self._saves.add({change.key: change.entry for change in changes})

    settle = claim

    def held_bytes(self) -> int:
        return (
            len(self._unindexed) * _UNINDEXED_BYTES
            + self._unwritten_bytes
            + (self._filter_bytes if self._filter_due_at else 0)
        )

    async def close(self) -> None:
        if self._upkeep is not None:
            self._upkeep.cancel()
            await self._database.run(self._save, [])

    async def tidy(self) -> None:
        """In short steps, between which requests take their turns."""
        run = self._database.run
        async with self._tidying:
            steps = self._tidy()
            with suppress(*DISK_ERRORS):  # saving reports them
                while await run(next, steps, False):
                    pass
        if self._unwritten:
            await run(self._save, [])

    def refusal_by_disk(self) -> Refused | None:
        """For a key that must not be kept in memory alone."""
        return no_room(self._disk_full) if self._disk_full else None

    def commit(
        self, entries: dict[bytes, bytes], also: Callable[[sqlite3.Connection], None] | None = None
    ) -> None:
        """Together with what `also` writes."""
        db = self._connection()
        self._last_written = written = max(time.time_ns() // 1000, self._last_written + 1)
        with transaction(db) if also else nullcontext():
            if entries:
                db.execute("INSERT INTO key_journal VALUES (?, ?)", (written, pack(entries)))
            if also:
                also(db)
        self._unindexed.update(dict.fromkeys(entries, written))
        if self._unwritten:
            for key in entries:
                self._drop_unwritten(key)

    def _connection(self) -> sqlite3.Connection:
        db = self._database.connection()
        if not self._loaded:
            self._last_written = scalar(db, "SELECT keys_indexed_until FROM folder")
            for written, row in db.execute(
                "SELECT * FROM key_journal WHERE written > ?", [self._last_written]
            ):
                self._unindexed.update(dict.fromkeys(_unpack_row(row), written))
                self._last_written = written
            self._measure(db)
            self._loaded = True
        return db

    def _oldest_live(self) -> int:
        return time.time_ns() // 1000 - int(self._settings.max_age * 1e6)

    def _find(self, keys: list[bytes]) -> list[bytes | Exception]:
        oldest = self._oldest_live()
        try:
            found = self._read(keys, oldest)
        except DISK_ERRORS as error:
            folder = self._database.folder
            if folder and (file := folder / FILE_NAME).exists() and file.stat().st_size:
                raise Unavailable(f"the stored idempotency keys cannot be read: {error}") from None
            found = {}  # no key was ever stored
        for key in self._unwritten.keys() & keys:
            if self._unwritten[key][0] >= oldest:
                found[key] = self._unwritten[key][1]
        is_full = self._problem and self.held_bytes() >= self._settings.max_bytes
        missing = no_room(self._problem) if is_full else NO_ENTRY
        return [found.get(key, missing) for key in keys]

    def _read(self, keys: list[bytes], oldest: int) -> dict[bytes, bytes]:
        db = self._connection()
        rows = {self._unindexed[key] for key in self._unindexed.keys() & keys}
        query = "SELECT written FROM json_each(?) CROSS JOIN key_index ON hash = value"
        rows.update(written for [written] in db.execute(query, [_json(hashes_of(keys))]))
        found: dict[bytes, bytes] = {}
        for written in sorted(rows):  # a later entry takes the place of an earlier one
            query = "SELECT entries FROM key_journal WHERE written = ?"
            if written >= oldest and (row := scalar(db, query, written)):
                entries = _unpack_row(row)
                found |= {key: entries[key] for key in entries.keys() & keys}
        return found

    def _save(self, groups: list[dict[bytes, bytes]]) -> list[bool]:
        entries: dict[bytes, bytes] = reduce(ior, groups, {})
        if problem := self._write(entries):
            now = time.time_ns() // 1000
            for key, entry in entries.items():
                self._drop_unwritten(key)
                self._unwritten[key] = now, entry
                self._unwritten_bytes += _UNWRITTEN_BYTES + len(entry)
            if not self._problem:
                log.error(
                    "idempotency keys are kept in memory alone, and a restart forgets them: %s", problem
                )
        elif self._problem:
            log.info("idempotency keys are kept on disk again")
        self._problem = problem
        return [True] * len(groups)

    def _write(self, entries: dict[bytes, bytes]) -> str:
        """Those that were kept in memory go too. Gives the problem, if there is one."""
        try:
            self._connection()
            if self._disk_full:
                return self._disk_full
            if self._problem and entries:  # only `tidy` tries again, since it may have much to write
                return self._problem
            if self._unwritten:
                entries = {key: entry for key, (_, entry) in self._unwritten.items()} | entries
            for row in _in_rows(entries):
                self.commit(row)
        except DISK_ERRORS as error:
            return f"the state folder cannot be written ({error})"
        return ""

    def _drop_unwritten(self, key: bytes) -> None:
        if dropped := self._unwritten.pop(key, None):
            self._unwritten_bytes -= _UNWRITTEN_BYTES + len(dropped[1])

    def _measure(self, db: sqlite3.Connection) -> None:
        # The spool shares the file, and its rows can leave half of a page empty.
        spooled = 2 * scalar(db, "SELECT total(size) FROM totals")
        if used_bytes(db) - spooled >= self._settings.max_disk_bytes:
            self._disk_full = "the keys on disk have reached idempotency.max_disk_bytes"
        elif spooled and room_on_disk(db, self._database.folder) <= 0:  # it needs what is left, to drain
            self._disk_full = "the state folder's disk is full"
        else:
            self._disk_full = ""

    def _tidy(self) -> Iterator[bool]:
        while self._expire():
            yield True
        if time.monotonic() >= self._filter_due_at:
            yield from self._make_filter()
        if len(self._unindexed) * _UNINDEXED_BYTES >= min(self._settings.max_bytes // 2, _INDEX_AT_BYTES):
            yield from self._index()
        while give_space_back(self._connection()):
            yield True

    def _make_filter(self) -> Iterator[bool]:
        """Anew from time to time, because a key cannot be taken out."""
        db, oldest, self._filter = self._connection(), self._oldest_live(), None
        self._filter_due_at = time.monotonic() + max(60, self._settings.max_age / 2)
        made = KeyFilter(self._filter_bytes)
        query = "SELECT json_group_array(hash) FROM key_index WHERE hash >= ? AND hash < ? AND written >= ?"
        for start in range(0, HASHES, _SWEEP_STEP):
            if hashes := msgspec.json.decode(scalar(db, query, start, start + _SWEEP_STEP, oldest)):
                made.add(hashes)
                yield True
        self._filter = made

    def _expire(self) -> bool:
        """True if there is more to do."""
        oldest = self._oldest_live()
        for key in [key for key, (written, _) in self._unwritten.items() if written < oldest]:
            self._drop_unwritten(key)
        if not self._unwritten:
            self._problem = ""
        db = self._connection()
        start, self._swept_until = self._swept_until, (self._swept_until + _SWEEP_STEP) % HASHES
        with transaction(db):
            query = "DELETE FROM key_index WHERE hash >= ? AND hash < ? AND written < ?"
            db.execute(query, (start, start + _SWEEP_STEP, oldest))
            query = "SELECT written FROM key_journal WHERE written < ? LIMIT ?"
            removed = db.execute(
                f"DELETE FROM key_journal WHERE written IN ({query})", (oldest, _EXPIRY_STEP)
            )
        self._measure(db)
        return removed.rowcount == _EXPIRY_STEP

    def _index(self) -> Iterator[bool]:
        db, until = self._connection(), self._last_written
        keys = sorted(self._unindexed)  # so that each page is written once
        for start in range(0, len(keys), _INDEX_STEP):
            step = keys[start : start + _INDEX_STEP]
            hashes, rows = hashes_of(step), list(map(self._unindexed.__getitem__, step))
            if self._filter:
                self._filter.add(hashes)
            members = dict(zip(hashes, rows, strict=True))
            query = "INSERT OR IGNORE INTO key_index SELECT CAST(key AS INTEGER), value FROM json_each(?)"
            db.execute(query, [_json(members)])
            if len(members) < len(step):  # two keys share a hash
                db.executemany(
                    "INSERT OR IGNORE INTO key_index VALUES (?, ?)", zip(hashes, rows, strict=True)
                )
            yield True
        db.execute("UPDATE folder SET keys_indexed_until = ?", [until])
        self._unindexed = {key: written for key, written in self._unindexed.items() if written > until}
