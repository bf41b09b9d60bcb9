"""Image files: one decoder for every path into the product, and a compact index of many files."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

MAX_PIXELS = 80_000_000


def decode(path: Path, height: int, width: int) -> np.ndarray:
    """The upright image as RGB, scaled to cover the size and cropped about its centre."""
    with Image.open(path) as file:
        if file.width * file.height > MAX_PIXELS:
            raise ValueError(f"{file.width} × {file.height} is over {MAX_PIXELS:,} pixels")
        # Large JPEGs decode several times faster at a reduced scale.
        file.draft(None, (2 * max(height, width),) * 2)
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        # What lies under transparent pixels is arbitrary, so show white as a viewer does.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(
        ImageOps.fit(image.convert("RGB"), (width, height), Image.Resampling.BILINEAR)
    )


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
                pixels[position] = decode(self.folder / self.paths[row], *self.size)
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
