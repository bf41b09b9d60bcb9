"""From a data set to its groups of copies."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.lib.recfunctions import repack_fields

from datamodules.cache import cached
from datamodules.content import contents_of
from datamodules.copies.links import Copies, Link, exact_links
from datamodules.copies.matching import links_between
from datamodules.copies.sketches import SIDE, SMALLEST_WITH_KEYPOINTS, picture_of, sketches_of
from datamodules.dataset import Dataset, Split, fingerprint

log = logging.getLogger(__name__)
# Keypoints take 7 KiB an image, so larger sets go without, and their crops are not found.
MOST_WITH_KEYPOINTS = 200_000


class Pictures:
    """The distinct images of some splits, sorted by content so that no path or label matters."""

    def __init__(self, dataset: Dataset, splits: Sequence[Split]) -> None:
        self.dataset = dataset
        self.contents = [name for split in splits for name in contents_of(split, dataset.folder)]
        names, self.first_rows, self.numbers = np.unique(
            self.contents, return_index=True, return_inverse=True
        )
        samples = [(split, row) for split in splits for row in range(len(split))]
        self.names, self.samples = names.tolist(), [samples[row] for row in self.first_rows]
        self.cached_sketches: np.ndarray | None = None

    def are_large(self) -> bool:
        sides = [0]
        for split, row in self.samples[:: len(self.samples) // 10 + 1]:
            with suppress(Exception):  # An unreadable file is reported elsewhere.
                sides.append(max(picture_of(split, self.dataset, row, SIDE).shape[:2]))
        return max(sides) >= SMALLEST_WITH_KEYPOINTS

    def sketches(self) -> np.ndarray:
        """One sketch for each distinct image. That of sample `i` is at `numbers[i]`."""
        if self.cached_sketches is None:
            keypoints = len(self.names) <= MOST_WITH_KEYPOINTS and self.are_large()
            self.cached_sketches = sketches_of(self.dataset, self.samples, self.names, keypoints)
        return self.cached_sketches

    def measures(self) -> np.ndarray:
        """The fields of each sample's sketch that tell its quality."""
        return repack_fields(self.sketches()[["read", "brightness", "contrast", "sharpness"]])[
            self.numbers
        ]

    def copies(self, features: np.ndarray | None = None) -> Copies:
        """With a network's `features`, one row a sample, a few more cropped copies are found."""

        def search(_: np.ndarray) -> list[bytes]:
            log.info("Looking for copies among %s images.", f"{len(self.contents):,}")
            distinct = None if features is None else features[self.first_rows]
            return [np.array(links_between(self.sketches(), distinct), np.float64).tobytes()]

        key = fingerprint("".join(self.names).encode(), b"" if features is None else features)
        (found,) = cached("copies 2", [key], search)
        first_rows = self.first_rows.tolist()
        links = [
            Link(first_rows[int(first)], first_rows[int(second)], bool(turned), score)
            for first, second, turned, score in np.frombuffer(found or b"").reshape(-1, 4).tolist()
        ]
        copies = [link for link in links if link.is_copy] + exact_links(self.contents)
        return Copies(self.contents, copies, [link for link in links if not link.is_copy])
