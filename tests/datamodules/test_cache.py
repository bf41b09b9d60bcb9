import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import pytest
from filelock import FileLock

from datamodules import cache, cache_lock
from datamodules.cache import BLOCK, cached
from datamodules.cache_folder import cache_folder

MANY = list(map(str, range(3 * BLOCK)))


def values(names, asked, size=10, stop_at=None):
    def compute(rows):
        if stop_at in rows:
            raise KeyboardInterrupt
        asked.extend(rows.tolist())
        return [None if names[n] == "bad" else names[n].encode().ljust(size) for n in rows]

    return [value and value.decode().strip() for value in cached("test", names, compute)]


def test_a_stopped_job_goes_on_where_it_was():
    names, asked = [*map(str, range(BLOCK + 5)), "bad"], []
    with pytest.raises(KeyboardInterrupt):
        values(names, asked, stop_at=BLOCK + 1)
    assert values(names, asked) == values(names, asked) == [*names[:-1], None]
    assert asked == [*range(BLOCK + 6), BLOCK + 5]


def test_the_oldest_items_make_room(monkeypatch):
    monkeypatch.setenv("NOISYLAB_CACHE_GIB", str(2 / 1024))
    names, asked = list(map(str, range(1000))), []
    assert values(names, [], size=5000) == names
    assert (cache_folder() / "images.sqlite").stat().st_size <= 2 * 2**20
    values(names[-100:] + names[:1], asked, size=5000)
    assert asked == [100]


def test_a_damaged_cache_is_made_again():
    cache_folder().mkdir()
    (cache_folder() / "images.sqlite").write_bytes(b"junk" * 1000)
    asked = []
    assert [values(["a"], asked) for _ in range(3)] == [["a"]] * 3 and len(asked) == 1


def test_a_damaged_value_is_computed_again_and_repaired():
    names, asked, file = ["first", "second", "third"], [], cache_folder() / "images.sqlite"
    values(names, [])
    file.write_bytes(file.read_bytes().replace(b"second", b"secend"))
    assert values(names, asked) == values(names, asked) == names
    assert asked == [1]


def test_damage_anywhere_in_the_file_changes_no_value():
    names, file = ["first", "second"], cache_folder() / "images.sqlite"
    values(names, [])
    intact = file.read_bytes()
    for place in [n for n, byte in enumerate(intact) if byte][::5]:
        for flipped in (0x01, 0x80):
            damaged = bytearray(intact)
            damaged[place] ^= flipped
            file.write_bytes(damaged)
            assert values(names, []) == names, place


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_locked_database_is_waited_for_once(lock, monkeypatch):
    def connect(path, timeout):
        timeouts.append(timeout)
        return sqlite3.Connection(path, timeout=timeout)

    timeouts, asked = [], []
    values(["a"], [])
    monkeypatch.setattr(cache, "LOCK_SECONDS", 0.05)
    with closing(sqlite3.connect(cache_folder() / "images.sqlite")) as holder:
        monkeypatch.setattr(sqlite3, "connect", connect)
        holder.execute(f"BEGIN {lock}")
        assert values(MANY, []) == values(MANY, []) == MANY
    assert timeouts[0] == 0.05 and set(timeouts[1:]) == {0}
    assert values(MANY, asked) == values(MANY, asked) == MANY and len(asked) == len(MANY)
    assert timeouts[-1] == 0.05


def test_a_stalled_holder_of_the_work_is_waited_for_once(monkeypatch):
    class Recording(FileLock):
        def acquire(self, timeout):
            timeouts.append(timeout)
            return super().acquire(timeout)

    timeouts = []
    values(["a"], [])
    monkeypatch.setattr(cache, "LOCK_SECONDS", 0.05)
    monkeypatch.setattr(cache_lock, "FileLock", Recording)
    (folder,) = (cache_folder() / "locks").iterdir()
    with ExitStack() as stack:
        for number in range(16):
            stack.enter_context(FileLock(folder / str(number)))
        assert values(MANY, []) == MANY
    assert timeouts == [0.05, 0, 0]


def test_a_holder_that_is_at_work_is_waited_for(monkeypatch):
    """The holder goes on until the other has run out of patience twice, and looked again."""

    def slowly(rows):
        begun.set()
        assert all(looks.acquire(timeout=60) for _ in range(6))
        return [b"a"]

    def counted(file, read=cache_lock.last_heartbeat):
        looks.release()
        return read(file)

    begun, looks, asked = threading.Event(), threading.Semaphore(0), []
    monkeypatch.setattr(cache, "LOCK_SECONDS", 1)
    monkeypatch.setattr(cache_lock, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(cache_lock, "last_heartbeat", counted)
    with ThreadPoolExecutor(1) as pool:
        holder = pool.submit(list, cached("test", ["a"], slowly))
        begun.wait()
        assert values(["a"], asked) == ["a"] and holder.result() == [b"a"] and not asked


@pytest.mark.parametrize("fault", ["query_only = ON", "max_page_count = 1"])
def test_a_read_only_or_full_cache_is_still_read(fault, monkeypatch):
    class Faulty(sqlite3.Connection):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.execute(f"PRAGMA {fault}")

    values(MANY[:10], [], size=5000)
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Faulty))
    for _ in range(2):
        assert values(MANY, asked := [], size=5000) == MANY
        assert asked == list(range(10, len(MANY)))
