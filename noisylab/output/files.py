"""Writing files so that nothing is lost: to a crash, or to a name that is already taken."""

import csv
import io
import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import IO, Any

from datamodules.cache_folder import cache_folder
from datamodules.tables import as_text
from noisylab.errors import UserError

log = logging.getLogger(__name__)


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


def replace_keeping_edits(partial: Path, path: Path) -> None:
    """A file that is not as noisylab last wrote it stays, as a backup beside the new one."""
    new, old = partial.read_bytes(), path.read_bytes() if path.is_file() else b""
    # The cache remembers what was written, so the user's folders need no extra file. Losing it
    # costs a needless backup at worst.
    note = cache_folder() / "written" / sha256(bytes(path.resolve())).hexdigest()[:32]
    ours, backup = False, None
    with suppress(OSError):
        ours = note.read_bytes() == sha256(old).digest()
    if not (ours or new.startswith(old)):
        names = (path.with_name(f"{path.stem}.backup{n}{path.suffix}") for n in count(1))
        backup = next(name for name in names if not name.exists() or name.read_bytes() == old)
        backup.write_bytes(old)
    replace_file(partial, path)
    if backup is not None:
        log.warning("The old %s may hold your edits, so it is kept as %s.", path, backup.name)
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(sha256(new).digest())


def refuse_foreign(path: Path, kind: str, is_ours: Callable[[bytes], bool]) -> None:
    """Call it before the work, on a path that the user named. `is_ours` is given its content."""
    if path.is_dir() or (path.exists() and not (path.is_file() and is_ours(path.read_bytes()))):
        raise UserError(f"{path} exists and is not {kind} that noisylab wrote; name another file.")


@contextmanager
def atomic(path: Path, editable: bool = True) -> Iterator[IO[bytes]]:
    """The one way by which output is written. What a person may have edited is never lost."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if editable:
            replace_keeping_edits(partial, path)
        else:
            replace_file(partial, path)
    except OSError as error:
        raise UserError(f"{path} could not be written: {error.strerror}.") from error
    finally:
        with suppress(OSError):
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
