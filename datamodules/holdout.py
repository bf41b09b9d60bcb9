"""Holding out part of a set by content, so that no group of related images is cut in two."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from datamodules.dataset import Split, fingerprint


def connected(count: int, links: Iterable[Sequence[float]]) -> np.ndarray:
    """A number for each sample, which it shares with all that links lead to."""
    ends = np.array([link[:2] for link in links], int).reshape(-1, 2).T
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def units_of(split: Split) -> np.ndarray | None:
    """A number for each sample, which it shares with its copies and its group, and with theirs."""
    if split.copies is None or split.groups is None:
        return split.groups if split.copies is None else split.copies
    links: list[tuple[int, int]] = []
    for numbers in (split.copies, split.groups):
        _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
        links += enumerate(firsts[places].tolist())
    return connected(len(split), links)


def held_out(split: Split, contents: Sequence[str], share: float, salt: str) -> np.ndarray:
    """Which samples to hold out: whole units, in an order that only their content decides.

    Labels count only in that every class keeps a sample.
    """
    units = np.arange(len(split)) if (related := units_of(split)) is None else related
    members: dict[int, list[int]] = {}
    for row, unit in enumerate(units.tolist()):
        members.setdefault(unit, []).append(row)
    names = {unit: min(contents[row] for row in rows) for unit, rows in members.items()}
    ranks = {unit: fingerprint(f"{salt} {name}".encode()) for unit, name in names.items()}
    held, left = np.zeros(len(split), bool), np.bincount(split.labels)
    wanted, taken = round(share * len(split)), 0
    for unit in sorted(members, key=ranks.__getitem__):
        if taken >= wanted:
            break
        rows = members[unit]
        classes, counts = np.unique(split.labels[rows], return_counts=True)
        # A few large groups, such as three hospitals, leave no choice but to overshoot.
        fits = taken + len(rows) <= (2 * wanted if taken else max(2 * wanted, len(split) / 2))
        if fits and (left[classes] > counts).all():
            held[rows], taken = True, taken + len(rows)
            left[classes] -= counts
    return held
