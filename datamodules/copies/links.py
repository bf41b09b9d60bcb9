"""Pairs of images that show one picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datamodules.holdout import connected


class Link(NamedTuple):
    first: int
    second: int
    turned: bool  # One is a mirror image of the other, or is turned by more than 45 degrees.
    score: float = 1.0  # from 0 to 1

    @property
    def is_copy(self) -> bool:
        return self.score > 0.5


class Copies(NamedTuple):
    """Each sample's content hash, and the links between samples, numbered across the splits."""

    contents: list[str]
    links: list[Link]
    near_misses: Sequence[Link] = ()  # the closest pairs that are not copies

    @property
    def groups(self) -> np.ndarray:
        return connected(len(self.contents), self.links)


def exact_links(contents: Sequence[str]) -> list[Link]:
    firsts: dict[str, int] = {}
    pairs = ((row, firsts.setdefault(content, row)) for row, content in enumerate(contents))
    return [Link(row, first, False) for row, first in pairs if row != first]
