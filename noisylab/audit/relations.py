"""What copies mean for a labelled set: groups, conflicts and leaks."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from datamodules.copies.links import Copies, Link
from datamodules.dataset import NO_CLASS
from datamodules.holdout import connected

FEWEST_TWINS = 3


class Relations(NamedTuple):
    group: np.ndarray  # numbered from 1; 0 for an image without a copy
    conflict: np.ndarray
    leak: np.ndarray
    scores: dict[str, np.ndarray]  # for `copy`, `conflict` and `leak`


def without_orientation_classes(
    links: list[Link], given: np.ndarray, clean: np.ndarray
) -> list[Link]:
    """An arrow's turned twin is another class's image, not a copy under another label.

    That is so if the judge upholds both labels, or if between the two classes it is the rule.
    """
    classes = {link: frozenset(given[list(link[:2])].tolist()) for link in links if link.turned}
    classes = {link: pair for link, pair in classes.items() if NO_CLASS not in pair}
    twins = Counter({frozenset(link[:2]): pair for link, pair in classes.items()}.values())

    oriented = {
        member
        for pair, count in twins.items()
        if count >= max(FEWEST_TWINS, 2 * sum(twins[frozenset([label])] for label in pair))
        for member in pair
    }

    def is_other_class(link: Link) -> bool:
        upheld = len(classes[link]) > 1 and (clean[list(link[:2])] > 0.5).all()
        return bool(upheld) or classes[link] <= oriented

    return [link for link in links if not (link in classes and is_other_class(link))]


def best_scores(links: list[Link], count: int, counts: Callable[[int, int], bool]) -> np.ndarray:
    """Each image's highest score among the links for which `counts(image, other image)` holds."""
    scores = np.zeros(count)
    for link in links:
        for row, other in ((link.first, link.second), (link.second, link.first)):
            if counts(row, other):
                scores[row] = max(scores[row], link.score)
    return scores


def relations_of(
    copies: Copies,
    given: np.ndarray,
    clean: np.ndarray,
    training: np.ndarray,
    evaluated: np.ndarray,
) -> Relations:
    links = without_orientation_classes(copies.links, given, clean)
    numbers = connected(len(given), links)
    copied = np.bincount(numbers)[numbers] > 1
    group = np.zeros(len(given), int)
    group[copied] = 1 + np.unique(numbers[copied], return_inverse=True)[1]
    labelled = np.unique(np.column_stack([numbers, given])[given != NO_CLASS], axis=0)[:, 0]
    conflict = np.bincount(labelled, minlength=len(given))[numbers] > 1
    leak = (np.bincount(numbers, training)[numbers] > 0) & evaluated

    of_copies = best_scores(links, len(given), lambda row, other: True)
    near = partial(best_scores, list(copies.near_misses), len(given))
    scores = {
        "conflict": np.where(
            conflict, of_copies, near(lambda a, b: NO_CLASS != given[a] != given[b] != NO_CLASS)
        ),
        "leak": np.where(leak, of_copies, near(lambda a, b: training[b] and evaluated[a])),
        "copy": np.where(copied, of_copies, near(lambda a, b: True)),
    }
    return Relations(group, conflict, leak, scores)
