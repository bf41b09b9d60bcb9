"""A lock that is worth waiting for only while its holder is at work."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

HEARTBEAT_SECONDS = 1.0
# The last heartbeat of each holder that was found stalled, so that none is waited for twice.
stalled: set[tuple[Path, bytes]] = set()


def last_heartbeat(file: Path) -> tuple[Path, bytes]:
    try:
        return file.parent, file.read_bytes()
    except OSError:
        return file.parent, b""


def acquire_unless_stalled(lock: BaseFileLock, heartbeat_file: Path, patience: float) -> bool:
    while True:
        before = last_heartbeat(heartbeat_file)
        try:
            lock.acquire(timeout=0 if before in stalled else patience)
        except Timeout:
            if last_heartbeat(heartbeat_file) == before:
                stalled.add(before)
                return False
        except (OSError, NotImplementedError):  # The folder is read-only, or has no locks.
            return False
        else:
            return True


@contextmanager
def taking_turns(path: Path, patience: float) -> Iterator[None]:
    """Keeps processes from doing the same work at once. No result may depend on it.

    The holder writes a heartbeat. If that stops for `patience` seconds, as it does when a process
    is suspended, the others go on without the lock.
    """
    lock, heartbeat_file, released = FileLock(path), path.with_suffix(".alive"), threading.Event()

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                # It is overwritten in place, since an emptied file would read as no heartbeat.
                heartbeat_file.touch()
                with heartbeat_file.open("r+b") as file:
                    file.write(time.time_ns().to_bytes(8))

    try:
        if acquire_unless_stalled(lock, heartbeat_file, patience):
            threading.Thread(target=beat, daemon=True).start()
        yield
    finally:
        released.set()
        lock.release()
