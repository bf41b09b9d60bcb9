"""Synthetic label noise. Every kind maps from the untouched labels, so none is flipped twice."""

from collections.abc import Mapping, Sequence

import numpy as np

from datamodules.class_numbers import classes_of
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.images import pixels_of

# truck → automobile, bird → airplane, deer → horse, cat ↔ dog
CIFAR10_FLIPS = {9: 1, 2: 0, 4: 7, 3: 5, 5: 3}
CIFAR100_SUPERCLASSES = np.array(
    [
        *[(0, 51, 53, 57, 83), (1, 32, 67, 73, 91), (2, 11, 35, 46, 98), (3, 42, 43, 88, 97)],
        *[(4, 30, 55, 72, 95), (5, 20, 25, 84, 94), (6, 7, 14, 18, 24), (8, 13, 48, 58, 90)],
        *[(9, 10, 16, 28, 61), (12, 17, 37, 68, 76), (15, 19, 21, 31, 38), (22, 39, 40, 86, 87)],
        *[(23, 33, 49, 60, 71), (26, 45, 77, 79, 99), (27, 29, 44, 78, 93), (34, 63, 64, 66, 75)],
        *[(36, 50, 65, 74, 80), (41, 69, 81, 85, 89), (47, 52, 56, 59, 96), (54, 62, 70, 82, 92)],
    ]
)
Generator = np.random.Generator


def none(data: Dataset, generator: Generator) -> np.ndarray:
    return data.train.labels


def selected(count: int, rate: float, generator: Generator) -> np.ndarray:
    """Exactly floor(rate × count) rows; the margin keeps 0.29 × 100 from giving 28."""
    return generator.permutation(count)[: int(rate * count + 1e-6)]


def symmetric(
    data: Dataset, generator: Generator, rate: float, include_true_class: bool = True
) -> np.ndarray:
    """Redraw labels uniformly; by default the draw may be the true class, as in the study."""
    labels, classes = data.train.labels.copy(), len(data.classes)
    rows = selected(len(labels), rate, generator)
    shift = generator.integers(0 if include_true_class else 1, classes, len(rows))
    labels[rows] = (labels[rows] + shift) % classes
    return labels


def asymmetric(data: Dataset, generator: Generator, rate: float) -> np.ndarray:
    """CIFAR-10's look-alike pairs, or the next class of the same CIFAR-100 superclass."""
    if len(data.classes) == 100:
        return within_groups(data, generator, rate, CIFAR100_SUPERCLASSES, 1)
    labels = data.train.labels.copy()
    rows = selected(len(labels), rate, generator)
    labels[rows] = np.array([CIFAR10_FLIPS.get(label, label) for label in range(10)])[labels[rows]]
    return labels


def asymmetric_blocks(data: Dataset, generator: Generator, rate: float) -> np.ndarray:
    """The common CIFAR-100 shortcut: cycles over indices 0–4, 5–9 and so on."""
    return within_groups(data, generator, rate, np.arange(100).reshape(20, 5), 1)


def asymmetric_siblings(data: Dataset, generator: Generator, rate: float) -> np.ndarray:
    """Contrast-to-Divide's CIFAR-100 task: any other class of the same superclass."""
    shift = generator.integers(1, 5, len(data.train))
    return within_groups(data, generator, rate, CIFAR100_SUPERCLASSES, shift)


def within_groups(
    data: Dataset, generator: Generator, rate: float, groups: np.ndarray, shift: int | np.ndarray
) -> np.ndarray:
    labels = data.train.labels
    group, place = np.divmod(np.argsort(groups.ravel())[labels], groups.shape[1])
    moved = groups[group, (place + shift) % groups.shape[1]]
    return np.where(generator.random(len(labels)) < rate, moved, labels)


def draw_rows(probabilities: np.ndarray, generator: Generator) -> np.ndarray:
    """One class from each row of probabilities."""
    cumulative = probabilities.cumsum(1)
    return (cumulative > generator.random((len(cumulative), 1)) * cumulative[:, -1:]).argmax(1)


def instance(data: Dataset, generator: Generator, rate: float) -> np.ndarray:
    """Part-dependent noise (Xia et al., 2020): where a label goes depends on the image.

    Each sample has its own flip rate, from N(rate, 0.1²) truncated to [0, 1]. A random projection
    of its pixels, one for each true class, spreads that rate over the other classes.
    """
    from scipy.special import softmax
    from scipy.stats import truncnorm

    labels, classes = data.train.labels, len(data.classes)
    if rate == 0:
        return labels
    flips = truncnorm(-rate / 0.1, (1 - rate) / 0.1, rate, 0.1).rvs(len(labels), generator)
    probabilities = np.zeros((len(labels), classes))
    for label in range(classes):
        projection = generator.standard_normal((np.prod(data.train.images.shape[1:]), classes))
        members = np.flatnonzero(labels == label)
        for start in range(0, len(members), 256):
            rows = members[start : start + 256]
            scores = pixels_of(data.train.images, rows).reshape(len(rows), -1) / 255 @ projection
            scores[:, label] = -np.inf
            probabilities[rows] = flips[rows, None] * softmax(scores, axis=1)
        probabilities[members, label] = 1 - flips[members]
    return draw_rows(probabilities, generator)


def matrix(
    data: Dataset,
    generator: Generator,
    matrix: Sequence[Sequence[float]] | None = None,
    map: Mapping[str, str] | None = None,
    rate: float | None = None,
    numbering: str | None = None,
) -> np.ndarray:
    """Draw from `matrix[true][given]`, or follow the class `map` with probability `rate`."""
    classes = len(data.classes)
    if map and rate is not None:
        transition = np.eye(classes)
        labels = [label for pair in map.items() for label in pair]
        usual = [numbering] if numbering else ["names", "from_0"]
        chosen, readings = classes_of(labels, ["noise.map"] * len(labels), data.classes, usual)
        for row, column in readings[chosen].reshape(-1, 2):
            transition[row] = (1 - rate) * np.eye(classes)[row] + rate * np.eye(classes)[column]
    elif matrix is None or [len(row) for row in matrix] != [classes] * classes:
        raise DataError(f"noise.matrix needs {classes} rows of {classes} values, one per class.")
    else:
        transition = np.array(matrix, float)
    for number, values in enumerate(transition):
        if values.min() < 0 or not abs(values.sum() - 1) < 1e-3:
            raise DataError(
                f"Row {number} of noise.matrix must hold probabilities that sum to 1; "
                f"it sums to {values.sum():g} and its smallest value is {values.min():g}."
            )
    return draw_rows(transition[data.train.labels], generator)


def transition_counts(true: np.ndarray, given: np.ndarray, classes: int) -> np.ndarray:
    """How often each true class (row) carries each given label (column)."""
    return np.bincount(true * classes + given, minlength=classes**2).reshape(classes, classes)
