"""Names for images that follow their content, whatever their path or label."""

import os
from concurrent.futures import ThreadPoolExecutor
from hashlib import file_digest
from pathlib import Path

import numpy as np
import torch

from datamodules.cache import cached
from datamodules.dataset import Split, fingerprint


def stamp_of(path: str) -> str:
    """A cache key that changes whenever the file does, without reading it."""
    try:
        stat = os.stat(path)  # noqa: PTH116
    except OSError:
        return path
    return f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def digest_of(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file_digest(file, "sha256").hexdigest()[:16].encode()
    except OSError:  # It is reported when it is decoded.
        return None


def file_contents(folder: Path, names: list[str]) -> list[str]:
    root = folder.resolve()
    paths = [os.path.join(root, name) for name in names]  # noqa: PTH118
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:

        def read(rows: np.ndarray) -> list[bytes | None]:
            return list(pool.map(digest_of, (paths[row] for row in rows)))

        digests = cached("content", list(map(stamp_of, paths)), read)
        return [
            digest.decode() if digest else fingerprint(os.fsencode(path))
            for digest, path in zip(digests, paths, strict=True)
        ]


def contents_of(split: Split, folder: Path | None) -> list[str]:
    """Sixteen hexadecimal digits an image: from its file's bytes, or from an array's pixels."""
    if not isinstance(split.images, np.ndarray):
        return file_contents(split.images.folder, list(split.images.paths))
    if folder is not None and split.paths is not None:
        return file_contents(folder, list(split.paths))
    shape = repr(split.images.shape[1:]).encode()
    return [fingerprint(shape, image) for image in split.images]
