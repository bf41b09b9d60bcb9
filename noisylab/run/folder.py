"""A run's folder: where its files lie, and the lock that keeps a second process out."""

import csv
import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from noisylab.errors import UserError
from noisylab.output.files import read_json
from noisylab.output.formats import CHECKPOINT, METRICS, check_version

RUNS = Path("runs")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process dies, so none is ever stale."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is working in {folder}.") from None
    try:
        yield
    finally:
        lock.release()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def checkpoint(self) -> Path | None:
        return self / CHECKPOINT if (self / CHECKPOINT).exists() else None

    def versioned(self, name: str) -> dict[str, Any] | None:
        """The content of a JSON file, once its format version is known to be readable."""
        if not (self / name).is_file():
            return None
        content = read_json(self / name)
        check_version(content, self / name)
        return content

    def curves(self, names: Sequence[str]) -> dict[str, list[float]]:
        """Those of the named metrics that every epoch so far has."""
        if not (self / METRICS).is_file():
            return {}
        with (self / METRICS).open(encoding="utf-8-sig") as file:
            try:
                rows = filter(None, csv.reader(file))
                columns = {name: cells for name, *cells in zip(*rows, strict=True)}
                return {n: list(map(float, columns[n])) for n in names if all(columns.get(n, [""]))}
            except (ValueError, csv.Error) as error:
                raise UserError(f"{self / METRICS} is damaged: {error}") from error


def folders_called(prefix: Path) -> list[RunFolder]:
    """Those named `PREFIX-HASH`."""
    paths = sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}-*"))
    ending = re.compile("-[0-9a-f]{8,}")
    return [RunFolder(path) for path in paths if ending.fullmatch(path.name, len(prefix.name))]
