"""Bringing a whole picture to another shape, by squeezing its plain parts first.

A crop loses a subject that lies near one end, and an even stretch leaves it a sliver beside a wall
or a sky.
"""

from itertools import pairwise

import numpy as np
from PIL import Image

BANDS = 32  # Detail is measured, and the picture resized, in this many bands.
PLAIN_WEIGHT = 0.1  # The weight of a band with no detail. Average detail adds 1 to it.
LEAST_SQUEEZE = 1.1  # Below this, the picture is simply stretched.


def band_edges(detail: np.ndarray, squeeze: float, bands: int) -> np.ndarray:
    """Where to cut the source, from 0 to 1, so that its parts become equally wide `bands`."""
    weights = detail / max(detail.mean(), 1e-6) + PLAIN_WEIGHT
    widths = np.zeros_like(weights)
    # No band grows past its true proportions; what it cannot take goes to the others.
    while (spare := len(widths) / squeeze - widths.sum()) > 1e-6:
        shares = weights * (widths < 1)
        widths = np.minimum(1, widths + spare * shares / shares.sum())
    along = np.concatenate([[0], widths.cumsum()]) / widths.sum()
    return np.interp(np.linspace(0, 1, bands + 1), along, np.linspace(0, 1, len(along)))


def retarget(image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Image.Image:
    ratio = image.width / image.height / (size[0] / size[1])
    if max(ratio, 1 / ratio) < LEAST_SQUEEZE:
        return image.resize(size, resample)
    axis = int(ratio < 1)  # The axis to squeeze. As in Pillow, 0 is x.
    thumbnail = np.asarray(image.resize((BANDS, BANDS), Image.Resampling.BOX), np.float32)
    # Detail is measured along the other axis, where squeezing does not change it.
    detail = np.abs(np.diff(thumbnail, axis=axis)).mean((axis, 2))
    bands, result = min(BANDS, size[axis]), Image.new("RGB", size)
    sources = band_edges(detail, max(ratio, 1 / ratio), size[axis]) * image.size[axis]
    for start, end in pairwise(np.linspace(0, size[axis], bands + 1).round().astype(int).tolist()):
        if axis == 0:
            box, part, corner = (
                (sources[start], 0, sources[end], image.height),
                (end - start, size[1]),
                (start, 0),
            )
        else:
            box, part, corner = (
                (0, sources[start], image.width, sources[end]),
                (size[0], end - start),
                (0, start),
            )
        result.paste(image.resize(part, resample, box), corner)
    return result
