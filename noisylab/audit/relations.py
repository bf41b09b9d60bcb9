"""What copies mean for a labelled set: groups, conflicts and leaks."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from datamodules.copies.links import Link
from datamodules.holdout import connected

FEWEST_TWINS = 3


class Relations(NamedTuple):
    group: np.ndarray  # numbered from 1; 0 for an image without a copy
    conflict: np.ndarray
    leak: np.ndarray


def without_orientation_classes(
    links: list[Link], given: np.ndarray, clean: np.ndarray
) -> list[Link]:
    """An arrow's turned twin is another class's image, not a copy under another label.

    That is so if the judge upholds both labels, or if between the two classes it is the rule.
    """
    classes = {link: frozenset(given[list(link[:2])].tolist()) for link in links if link.turned}
    twins = Counter({frozenset(link[:2]): pair for link, pair in classes.items()}.values())

    oriented = {
        label
        for pair, count in twins.items()
        if count >= max(FEWEST_TWINS, 2 * sum(twins[frozenset([own])] for own in pair))
        for label in pair
    }

    def is_other_class(link: Link) -> bool:
        upheld = len(classes[link]) > 1 and (clean[list(link[:2])] > 0.5).all()
        return bool(upheld) or classes[link] <= oriented

    return [link for link in links if not (link.turned and is_other_class(link))]


def relations_of(
    links: list[Link], given: np.ndarray, clean: np.ndarray, training: np.ndarray
) -> Relations:
    numbers = connected(len(given), without_orientation_classes(links, given, clean))
    copied = np.bincount(numbers)[numbers] > 1
    group = np.zeros(len(given), int)
    group[copied] = 1 + np.unique(numbers[copied], return_inverse=True)[1]
    labelled = np.unique(np.column_stack([numbers, given]), axis=0)[:, 0]
    trained = np.bincount(numbers, training)[numbers] > 0
    return Relations(group, np.bincount(labelled)[numbers] > 1, trained & ~training)
