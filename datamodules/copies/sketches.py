"""A sketch sums up an image in a few kilobytes, for finding copies and judging quality."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from datamodules.cache import cached
from datamodules.dataset import Dataset, Split
from datamodules.decoding import Decoding, as_rgb

SIDE = 224  # Keypoints are detected with the longer side at this length.
SMALLEST_WITH_KEYPOINTS = 65
POINTS = 200
LEVELS = 6  # of each channel in the colour histogram
BASIC_FIELDS = [
    ("read", bool),
    ("size", np.uint16, 2),  # the width and height that `points` refer to
    ("grey", np.uint8, (64, 64)),
    ("colour", np.uint8, (16, 16, 3)),
    ("brightness", np.float32),  # the 99th percentile, so that a dark background does not count
    ("contrast", np.float32),
    ("sharpness", np.float32),  # fine detail as a share of coarser detail
]
KEYPOINT_FIELDS = [
    ("histogram", np.float16, LEVELS**3),
    ("count", np.uint16),
    ("points", np.float16, (POINTS, 2)),
    ("descriptors", np.uint8, (POINTS, 32)),
]


def histogram_of(pixels: np.ndarray) -> np.ndarray:
    """A colour histogram that is weighted towards the centre, which a crop or a tilt keeps."""
    levels = cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_AREA).astype(int) * LEVELS >> 8
    window = np.hanning(66)[1:-1]
    bins = levels @ [LEVELS**2, LEVELS, 1]
    counts = np.bincount(bins.ravel(), np.outer(window, window).ravel(), LEVELS**3)
    return np.sqrt(counts / counts.sum())


def sketch_of(pixels: np.ndarray, keypoints: bool) -> np.ndarray:
    """`pixels` are RGB, in the picture's original aspect ratio."""
    sketch = np.zeros((), BASIC_FIELDS + KEYPOINT_FIELDS * keypoints)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    scale = SIDE / max(grey.shape)
    size = [max(1, round(side * scale)) for side in grey.shape[::-1]]
    if scale < 1:
        grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    shrinking = cv2.INTER_AREA if min(grey.shape) >= 64 else cv2.INTER_LINEAR
    sketch["read"], sketch["size"] = True, size
    sketch["grey"] = cv2.resize(grey, (64, 64), interpolation=shrinking)
    sketch["colour"] = cv2.resize(pixels, (16, 16), interpolation=cv2.INTER_AREA)
    below = cv2.calcHist([grey], [0], None, [256], [0, 256]).cumsum()
    sketch["brightness"] = np.searchsorted(below, 0.99 * grey.size)
    values = grey.astype(np.float32)
    fine, coarse = (cv2.GaussianBlur(values, (0, 0), sigma) for sigma in (0.8, 2.4))
    sketch["contrast"] = cv2.norm(fine - fine.mean(), cv2.NORM_INF)
    sketch["sharpness"] = cv2.norm(values, fine) / (cv2.norm(fine, coarse) + 1e-6)
    if keypoints:
        sketch["histogram"] = histogram_of(pixels)
    if keypoints and min(size) > 32:
        orb = cv2.ORB.create(POINTS, nlevels=4, edgeThreshold=16, patchSize=21, fastThreshold=10)
        points, descriptors = orb.detectAndCompute(cv2.resize(grey, size), None)
        if count := min(POINTS, len(points)):
            sketch["count"] = count
            sketch["points"][:count] = [point.pt for point in points[:count]]
            sketch["descriptors"][:count] = descriptors[:count]
    return sketch


def picture_of(split: Split, dataset: Dataset, row: int, side: int) -> np.ndarray:
    """RGB pixels in the original aspect ratio. A large JPEG is reduced, but not below `side`."""
    folder = dataset.folder if isinstance(split.images, np.ndarray) else split.images.folder
    if folder is None or split.paths is None:
        pixels = np.asarray(split.images)[row]
        return np.ascontiguousarray(pixels.repeat(3 // pixels.shape[2], 2))
    bits = (dataset.decoding or Decoding()).bits
    return np.asarray(as_rgb(Path(folder, split.paths[row]), side // 2, bits))


def sketches_of(
    dataset: Dataset, samples: Sequence[tuple[Split, int]], contents: Sequence[str], keypoints: bool
) -> np.ndarray:
    """A record for each sample. That of an unreadable file is all zeros."""

    def sketch_bytes(number: int) -> bytes | None:
        try:
            pixels = picture_of(samples[number][0], dataset, samples[number][1], SIDE)
        except Exception:  # Pillow's plugins raise all kinds. Decoding reports the file.
            return None
        return sketch_of(pixels, keypoints).tobytes()

    sketches = np.zeros(len(samples), BASIC_FIELDS + KEYPOINT_FIELDS * keypoints)
    purpose = f"sketch 1 {keypoints} {(dataset.decoding or Decoding()).bits}"
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for row, value in enumerate(cached(purpose, contents, partial(pool.map, sketch_bytes))):
            if value is not None:
                sketches[row] = np.frombuffer(value, sketches.dtype)[0]
    return sketches
