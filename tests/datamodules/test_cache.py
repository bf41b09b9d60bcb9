import pytest

from datamodules.cache import BLOCK, cached
from datamodules.cache_folder import cache_folder


def values(names, asked, size=10, stop_at=None):
    def compute(rows):
        if stop_at in rows:
            raise KeyboardInterrupt
        asked.extend(rows.tolist())
        return [None if names[n] == "bad" else names[n].encode().ljust(size) for n in rows]

    return [own and own.decode().strip() for own in cached("test", names, compute)]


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
    assert [values(["a"], asked) for _ in range(3)] == [["a"]] * 3 and len(asked) == 2
