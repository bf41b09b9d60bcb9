"""Means over seeds, and how far a difference between two of them can be trusted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

NORMAL = 1.96
# Student's t at 97.5%, from one degree of freedom up. SciPy takes longer to import than a report.
STUDENT = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


def student(freedom: int) -> float:
    if freedom <= len(STUDENT):
        return STUDENT[freedom - 1]
    return NORMAL + 2.372 / freedom + 2.823 / freedom**2  # Fisher's expansion


class Score(NamedTuple):
    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Score":
        mean, freedom = math.fsum(values) / len(values), len(values) - 1
        squares = math.fsum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(squares / freedom) if freedom else None)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}")


class Difference(NamedTuple):
    """A mean difference over pairs of runs, and the bounds of its 95% interval."""

    mean: float
    low: float | None
    high: float | None
    pairs: int

    @classmethod
    def of(cls, differences: Sequence[float]) -> "Difference":
        (mean, deviation), count = Score.of(differences), len(differences)
        if deviation is None:
            return cls(mean, None, None, count)
        reach = student(count - 1) * deviation / math.sqrt(count)
        return cls(mean, mean - reach, mean + reach, count)

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{self.low:+.2f}, {self.high:+.2f}]"
        return f"{self.mean:+.2f}{interval}"


def least_significant_difference(rows: Sequence[Sequence[float]], paired: bool) -> float:
    """Fisher's, from rows of one value a seed. If `paired`, a seed's own effect is no error.

    All rows share one estimate of the error. Two or three seeds of one pair give so poor a one that
    a far worse row could pass for a tie.
    """
    seeds = len(rows[0])
    residuals = [[value - math.fsum(row) / seeds for value in row] for row in rows]
    shared = [math.fsum(own) / len(rows) * paired for own in zip(*residuals, strict=True)]
    squares = math.fsum((a - b) ** 2 for row in residuals for a, b in zip(row, shared, strict=True))
    freedom = (len(rows) - paired) * (seeds - 1)
    return student(freedom) * math.sqrt(2 * squares / freedom / seeds)


def sampling_error(accuracy: float, images: int) -> float:
    """Of a gap between single runs, whose only known uncertainty is the size of the test set."""
    return NORMAL * math.sqrt(2 * accuracy * (100 - accuracy) / images)
