"""Writing files so that a crash leaves the old one or the new one, never a part."""

import csv
import io
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from datamodules.tables import as_text
from noisylab.errors import UserError


class FileInUse(UserError):
    """Windows lets no one replace a file that Excel, a viewer or a virus scanner has open."""


def replace_file(partial: Path, path: Path) -> None:
    # A scanner or a report lets go within a moment; a spreadsheet does not.
    for pause in (0.05, 0.2, 0.5):
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(pause)
    raise FileInUse(f"{path} could not be replaced: close it in any program that has it open.")


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace_file(partial, path)
    except OSError as error:
        raise UserError(f"{path} could not be written: {error.strerror}.") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text cells stay text in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for part in ([header], rows):
        writer.writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in part)
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = csv_text(header, rows)
    # Excel garbles accents unless the file starts with a byte-order mark.
    write_text(path, text if text.isascii() else f"\ufeff{text}")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
