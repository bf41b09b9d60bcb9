"""Arrays that are slow to compute, kept in the user's cache folder."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from datamodules.dataset import fingerprint


def cached(
    name: str, version: str, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """`compute()`, run by one process only. A new `version` replaces what `name` held."""
    folder = Path(os.environ.get("NOISYLAB_CACHE") or user_cache_path("noisylab"))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{fingerprint(os.fsencode(name))}.npz"
    with FileLock(path.with_suffix(".lock")):
        # A write that was cut short fails the archive's checksums, and is made again.
        unusable = contextlib.suppress(
            FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError
        )
        with unusable, np.load(path) as archive:
            if archive["version"] == version:
                return {key: archive[key] for key in archive.files if key != "version"}
        arrays = compute()
        np.savez(path, allow_pickle=False, version=version, **arrays)
        return arrays
