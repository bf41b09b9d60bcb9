"""From a data set to its groups of copies."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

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
    """The distinct images of some splits, in an order that no path or label has a say in."""

    def __init__(self, dataset: Dataset, splits: Sequence[Split]) -> None:
        self.dataset = dataset
        self.contents = [own for split in splits for own in contents_of(split, dataset.folder)]
        names, self.firsts, self.numbers = np.unique(
            self.contents, return_index=True, return_inverse=True
        )
        samples = [(split, row) for split in splits for row in range(len(split))]
        self.names, self.samples = names.tolist(), [samples[row] for row in self.firsts]
        self.drawn: np.ndarray | None = None

    def are_large(self) -> bool:
        sides = [0]
        for split, row in self.samples[:: len(self.samples) // 10 + 1]:
            with suppress(Exception):  # An unreadable file is reported elsewhere.
                sides.append(max(picture_of(split, self.dataset, row, SIDE).shape[:2]))
        return max(sides) >= SMALLEST_WITH_KEYPOINTS

    def sketches(self) -> np.ndarray:
        """One for each distinct image. `numbers` leads from a sample to its own."""
        if self.drawn is None:
            keypoints = len(self.names) <= MOST_WITH_KEYPOINTS and self.are_large()
            self.drawn = sketches_of(self.dataset, self.samples, self.names, keypoints)
        return self.drawn

    def copies(self, features: np.ndarray | None = None) -> Copies:
        """`features`, a row for each sample, find a few more of the cropped ones."""

        def search(_: np.ndarray) -> list[bytes]:
            log.info("Looking for copies among %s images.", f"{len(self.contents):,}")
            own = None if features is None else features[self.firsts]
            return [np.array(links_between(self.sketches(), own), np.int64).tobytes()]

        whole = fingerprint("".join(self.names).encode(), b"" if features is None else features)
        (found,) = cached("copies 1", [whole], search)
        firsts = self.firsts.tolist()
        links = [
            Link(firsts[first], firsts[second], bool(turned))
            for first, second, turned in np.frombuffer(found or b"", np.int64).reshape(-1, 3)
        ]
        return Copies(self.contents, links + exact_links(self.contents))
