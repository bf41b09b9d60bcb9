"""Many image files: a compact index of their paths, and decoding them on demand."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from datamodules.decoding import Decoding, decode


class PackedPaths:
    """Paths in two tensors, which loader workers share; a list of strings each would copy."""

    def __init__(self, paths: Iterable[str]) -> None:
        joined = os.fsencode("\0".join([*paths, ""]))
        text = np.frombuffer(bytearray(b"\0" + joined), np.uint8)
        self.text = torch.from_numpy(text)
        self.bounds = torch.from_numpy(np.flatnonzero(text == 0))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, row: int) -> str:
        start, end = self.bounds.numpy()[row : row + 2]
        return os.fsdecode(self.text.numpy()[start + 1 : end].tobytes())

    def __iter__(self) -> Iterator[str]:
        return iter(os.fsdecode(self.text.numpy().tobytes()).split("\0")[1:-1])

    def take(self, rows: np.ndarray) -> "PackedPaths":
        paths = list(self)
        return PackedPaths(paths[row] for row in rows)


@dataclass(frozen=True)
class ImageFiles:
    """Files under `folder` that are decoded when asked for. Indexes like an NHWC array."""

    folder: Path
    paths: PackedPaths
    size: tuple[int, int]  # height, width
    decoding: Decoding = field(default_factory=Decoding)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self), *self.size, 3

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray) -> "ImageFiles":
        return replace(self, paths=self.paths.take(rows))

    def read(self, rows: np.ndarray, threads: int = 1) -> tuple[np.ndarray, dict[int, str]]:
        """The pixels of `rows`, black where a file is unreadable, and those rows' reasons."""
        pixels = np.zeros((len(rows), *self.shape[1:]), np.uint8)
        failures = {}

        def fill(position: int, row: int) -> None:
            try:
                pixels[position] = decode(self.folder / self.paths[row], *self.size, self.decoding)
            except Exception as error:  # Pillow's plugins raise all kinds on damaged files.
                failures[int(row)] = str(error)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(len(rows)), rows))
        return pixels, failures


def pixels_of(images: np.ndarray | ImageFiles, rows: np.ndarray) -> np.ndarray:
    """NHWC pixels of a few rows, wherever they are kept."""
    if isinstance(images, ImageFiles):
        return images.read(rows, torch.get_num_threads())[0]
    return images[rows]
