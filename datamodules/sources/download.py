"""Fetching torchvision's data sets once, however many runs start together."""

import contextlib
import io
import logging
from pathlib import Path
from typing import Any

from filelock import FileLock

from datamodules.errors import DataError

log = logging.getLogger(__name__)


def train_and_test(kind: type, root: Path) -> tuple[Any, Any]:
    name = kind.__name__
    # Tried without the lock first, so that a complete copy in a read-only folder works.
    with contextlib.suppress(Exception):
        return kind(root, train=True), kind(root, train=False)
    root.mkdir(parents=True, exist_ok=True)
    log.info("Fetching %s into %s.", name, root)
    try:
        with FileLock(root / f".{name}.lock"), contextlib.redirect_stdout(io.StringIO()):
            return kind(root, train=True, download=True), kind(root, train=False)
    except Exception as error:  # torchvision passes on whatever the network or a parser raises.
        raise DataError(
            f"{name} could not be downloaded to or read from {root}: {error}\n"
            "Delete its files there if they are damaged, or set data.root to a good copy."
        ) from error
