"""Arrays that are slow to compute, kept in the user's cache folder."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from datamodules.cache_folder import cache_folder
from datamodules.dataset import fingerprint

log = logging.getLogger(__name__)


def cached(
    name: str, version: str, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """`compute()`, run by one process only. A new `version` replaces what `name` held.

    A cache that cannot be written is still read, and otherwise only costs time.
    """
    path = cache_folder() / f"{fingerprint(os.fsencode(name))}.npz"
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        # A write that was cut short fails the archive's checksums, and is made again.
        with (
            suppress(OSError, BadZipFile, EOFError, KeyError, ValueError),
            np.load(path) as archive,
        ):
            if archive["version"] == version:
                return {key: archive[key] for key in archive.files if key != "version"}
        arrays = compute()
        try:
            np.savez(path, allow_pickle=False, version=version, **arrays)
        except OSError as error:
            log.info("Nothing is cached (%s). NOISYLAB_CACHE can name another folder.", error)
        return arrays
