"""The images that a review page carries."""

import base64
import io
import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import torch
from PIL import Image

from datamodules.copies.sketches import picture_of
from noisylab.audit.findings import Findings

# The page holds every suspect, so many of them must each be smaller. It stays near 50 MB.
PAGE_PIXELS = 250_000_000
SMALLEST, LARGEST = 64, 448


def pictures_of(findings: Findings, rows: Collection[int]) -> dict[int, str]:
    """Whole images in their own proportions, as JPEG in base 64."""
    side = min(LARGEST, max(SMALLEST, math.isqrt(PAGE_PIXELS // max(1, len(rows)))))

    def encoded(row: int) -> str:
        split, place = findings.samples[row]
        try:
            image = Image.fromarray(picture_of(split, findings.dataset, place, side))
        except Exception:  # A file that has gone since it was judged must not cost the page.
            return ""
        image.thumbnail((side, side))
        image.save(file := io.BytesIO(), "JPEG", quality=70 if max(image.size) > SMALLEST else 90)
        return base64.b64encode(file.getvalue()).decode()

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return dict(zip(rows, pool.map(encoded, rows), strict=True))
