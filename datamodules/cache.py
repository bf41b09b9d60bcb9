"""What is slow to compute for each image, kept in one SQLite file of limited size."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from hashlib import sha256

import numpy as np
from filelock import FileLock

from datamodules.cache_folder import cache_folder
from datamodules.errors import DataError

log = logging.getLogger(__name__)
BLOCK = 256  # The most that a stopped job loses.
LIMIT_GIB = 10
SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS items (key BLOB UNIQUE, used INTEGER, value BLOB);
CREATE INDEX IF NOT EXISTS by_use ON items (used);
"""


def size_limit() -> float:
    try:
        return float(os.environ.get("NOISYLAB_CACHE_GIB") or LIMIT_GIB) * 2**30
    except ValueError:
        raise DataError("NOISYLAB_CACHE_GIB must be a number, such as 20.") from None


class Store:
    """One that cannot be written is still read, and otherwise only costs time."""

    def __init__(self) -> None:
        self.path, self.limit = cache_folder() / "images.sqlite", size_limit()
        self.hour, self.failed = int(time.time() / 3600), False
        self.db = sqlite3.connect(":memory:")
        with self.guarded():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.db.close()
            self.db = sqlite3.connect(self.path, timeout=60)
            if not self.db.execute("SELECT 1 FROM sqlite_master WHERE name = 'by_use'").fetchall():
                self.db.executescript(SCHEMA)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if type(error) is sqlite3.DatabaseError:  # It is damaged, so the next job starts anew.
                with suppress(OSError):
                    self.path.unlink()
            if not self.failed:
                log.info("Nothing is cached (%s). NOISYLAB_CACHE can name another folder.", error)
            self.failed = True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found, wanted = {}, f"key IN ({','.join('?' * len(keys))})"
        with self.guarded(), self.db:
            rows = self.db.execute(f"SELECT key, used, value FROM items WHERE {wanted}", keys)
            items = rows.fetchall()
            found = {key: value for key, _, value in items}
            if any(used < self.hour for _, used, _ in items):
                self.db.execute(f"UPDATE items SET used = ? WHERE {wanted}", [self.hour, *keys])
        return found

    def size(self) -> int:
        pages = "SELECT (page_count - freelist_count) * page_size FROM "
        pages += "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return self.db.execute(pages).fetchone()[0]

    def write(self, items: dict[bytes, bytes]) -> None:
        oldest = "DELETE FROM items WHERE rowid IN (SELECT rowid FROM items ORDER BY used LIMIT 16)"
        with self.guarded(), self.db:
            rows = ((key, self.hour, value) for key, value in items.items())
            self.db.executemany("INSERT OR REPLACE INTO items VALUES (?, ?, ?)", rows)
            while self.size() > self.limit and self.db.execute(oldest).rowcount:
                pass

    def close(self) -> None:
        self.db.close()


def cached(
    purpose: str, names: Sequence[str], compute: Callable[[np.ndarray], Iterable[bytes | None]]
) -> Iterator[bytes | None]:
    """A value for each name. `compute(rows)` gives the missing ones, and None for a failure.

    `purpose` holds all that a value depends on besides its name.
    """
    with closing(Store()) as store:
        for start in range(0, len(names), BLOCK):
            texts = (f"{purpose}\0{name}" for name in names[start : start + BLOCK])
            keys = [sha256(os.fsencode(text)).digest()[:16] for text in texts]
            if (found := store.read(keys)).keys() != set(keys):
                with ExitStack() as stack:
                    # Ranks and a grid's workers want the same block at once; one computes it.
                    lock = (
                        store.path.parent / "locks" / sha256(os.fsencode(purpose)).hexdigest()[:8]
                    )
                    with suppress(OSError):
                        stack.enter_context(FileLock(lock / str(keys[0][0] % 16)))
                    found |= store.read([key for key in keys if key not in found])
                    missing = [n for n, key in enumerate(keys) if key not in found]
                    values = compute(start + np.array(missing)) if missing else ()
                    pairs = zip(missing, values, strict=True)
                    new = {keys[n]: value for n, value in pairs if value is not None}
                    store.write(new)
                    found |= new
            yield from map(found.get, keys)
