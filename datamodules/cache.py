"""What is slow to compute for each image, kept in one SQLite file of limited size.

The `diskcache` library does not fit: it cannot open a read-only cache, waits a fixed minute to open
a locked one, and takes six times as long to read small values, since it fetches them one by one.
"""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import numpy as np

from datamodules.cache_folder import cache_folder
from datamodules.cache_lock import taking_turns
from datamodules.errors import DataError

log = logging.getLogger(__name__)
BLOCK = 256  # Values are stored this many at a time, so a stopped job loses no more than that.
LIMIT_GIB = 10
LOCK_SECONDS = 5.0
SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS items (key BLOB UNIQUE, used INTEGER, value BLOB);
CREATE INDEX IF NOT EXISTS by_use ON items (used);
"""
# The statements are fixed, so a plain SQLITE_ERROR means that the stored schema is damaged.
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
# This process does not wait for these databases again until it has managed to write to them.
locked_databases: set[Path] = set()


def size_limit() -> float:
    try:
        return float(os.environ.get("NOISYLAB_CACHE_GIB") or LIMIT_GIB) * 2**30
    except ValueError:
        raise DataError("NOISYLAB_CACHE_GIB must be a number, such as 20.") from None


def checksum(key: bytes, value: bytes) -> bytes:
    """SQLite does not check what it stores. The key is covered in case its index is damaged."""
    return crc32(value, crc32(key)).to_bytes(4)


class Store:
    """The database. A fault in it is never an error: values are then computed and not stored."""

    def __init__(self) -> None:
        self.path, self.limit = cache_folder() / "images.sqlite", size_limit()
        self.hour, self.failed = int(time.time() / 3600), False
        self.db: sqlite3.Connection | None = None

    def connection(self) -> sqlite3.Connection:
        if self.db is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            wait = 0 if self.path in locked_databases else LOCK_SECONDS
            self.db = sqlite3.connect(self.path, timeout=wait)
            if not self.db.execute("SELECT 1 FROM sqlite_master WHERE name = 'by_use'").fetchall():
                self.db.executescript(SCHEMA)
        return self.db

    @contextmanager
    def ignoring_faults(self) -> Iterator[None]:
        try:
            yield
        # SQLite's message can quote a damaged schema, which Python then fails to decode.
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            self.close()
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                locked_databases.add(self.path)
            elif code in DAMAGED or isinstance(error, UnicodeDecodeError):
                with suppress(OSError):
                    self.path.unlink()
            if not self.failed:
                log.info("Nothing is cached (%s). NOISYLAB_CACHE can name another folder.", error)
            self.failed = True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The values that are stored and intact. They are marked as used in this hour."""
        found, wanted = {}, f"key IN ({','.join('?' * len(keys))})"
        select = f"SELECT key, used IS ?, CAST(value AS BLOB) FROM items WHERE {wanted}"
        with self.ignoring_faults(), self.connection() as db:
            rows = db.execute(select, [self.hour, *keys]).fetchall()
            for key, _, stored in rows:
                if stored and stored[-4:] == checksum(key, value := stored[:-4]):
                    found[key] = value
            if not all(is_recent for _, is_recent, _ in rows):
                db.execute(f"UPDATE items SET used = ? WHERE {wanted}", [self.hour, *keys])
        return found

    def size(self) -> int:
        pages = "SELECT (page_count - freelist_count) * page_size FROM "
        pages += "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return self.connection().execute(pages).fetchone()[0]

    def write(self, items: dict[bytes, bytes]) -> None:
        """Store the items, and evict the least recently used ones if the limit is passed."""
        if not items:
            return
        evict = "DELETE FROM items WHERE rowid IN (SELECT rowid FROM items ORDER BY used LIMIT 16)"
        rows = ((key, self.hour, value + checksum(key, value)) for key, value in items.items())
        with self.ignoring_faults():
            with self.connection() as db:
                db.executemany("INSERT OR REPLACE INTO items VALUES (?, ?, ?)", rows)
                while self.size() > self.limit and db.execute(evict).rowcount:
                    pass
            if self.path in locked_databases:
                locked_databases.discard(self.path)
                self.close()  # The next connection waits for other writers as usual.

    def close(self) -> None:
        if self.db is not None:
            self.db.close()
        self.db = None


def key_of(purpose: str, name: str) -> bytes:
    # The prefix names the layout of a value, since several releases may share one cache.
    return sha256(os.fsencode(f"crc32\0{purpose}\0{name}")).digest()[:16]


def cached(
    purpose: str, names: Sequence[str], compute: Callable[[np.ndarray], Iterable[bytes | None]]
) -> Iterator[bytes | None]:
    """A value for each name. `compute(rows)` gives the missing ones, and None for a failure.

    `purpose` must hold all that a value depends on besides its name.
    """
    locks = cache_folder() / "locks" / sha256(os.fsencode(purpose)).hexdigest()[:8]
    with closing(Store()) as store:
        for start in range(0, len(names), BLOCK):
            keys = [key_of(purpose, name) for name in names[start : start + BLOCK]]
            if (found := store.read(keys)).keys() != set(keys):
                # Ranks and a grid's workers want the same block at once, so one computes it and
                # the others read it. That needs a cache that works.
                lock = locks / str(keys[0][0] % 16)
                with nullcontext() if store.failed else taking_turns(lock, LOCK_SECONDS):
                    found |= store.read([key for key in keys if key not in found])
                    missing = [n for n, key in enumerate(keys) if key not in found]
                    values = compute(start + np.array(missing)) if missing else ()
                    pairs = zip(missing, values, strict=True)
                    new = {keys[n]: value for n, value in pairs if value is not None}
                    store.write(new)
                    found |= new
            yield from map(found.get, keys)
