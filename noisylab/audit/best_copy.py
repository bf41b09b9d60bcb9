"""Which of several copies of a picture is the best to keep."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from datamodules.copies.sketches import picture_of
from datamodules.decoding import size_of
from noisylab.audit.findings import Findings

SIDE = 256  # at which detail is compared
NEARLY_AS_DETAILED = 0.75  # Recompressing or brightening a photo changes its detail by less.
SPLIT_ORDER = "test", "val", "train"


class Copy(NamedTuple):
    size: tuple[int, int] = (0, 0)  # width, height
    detail: float = 0  # It is lower in a copy that is darker, blurred, cropped or scaled up.
    modified: float = math.inf


def measured(findings: Findings, sample: int) -> Copy:
    if (folder := findings.dataset.folder) is None:
        return Copy()
    (split, row), path = findings.samples[sample], folder / findings.paths[sample]
    try:
        picture = Image.fromarray(picture_of(split, findings.dataset, row, SIDE)).convert("L")
        grey = np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.float32)
        detail = sum(float(np.abs(np.diff(grey, axis=axis)).mean()) for axis in (0, 1))
        return Copy(size_of(path), detail, path.stat().st_mtime)
    except Exception:  # A file that has gone since it was judged must not cost the page.
        return Copy()


def measure_copies(findings: Findings) -> dict[int, Copy]:
    samples = np.flatnonzero(findings.group).tolist()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return dict(zip(samples, pool.map(lambda n: measured(findings, n), samples), strict=True))


def best_first(samples: list[int], copies: dict[int, Copy], findings: Findings) -> list[int]:
    """A test or validation image comes first, so that the evaluation set stays whole.

    Then come detail and size. Nothing in the pixels tells a mirror image from its original, so the
    older file and then the shorter name settle that.
    """
    most = max(copies[sample].detail for sample in samples)

    def rank(sample: int) -> tuple[float | str, ...]:
        copy, path = copies[sample], findings.paths[sample]
        split = findings.splits[sample] if findings.evaluated[sample] else "train"
        detail = min(copy.detail, NEARLY_AS_DETAILED * most)
        return (
            SPLIT_ORDER.index(split),
            -detail,
            -math.prod(copy.size),
            copy.modified,
            len(path),
            path,
        )

    return sorted(samples, key=rank)
