"""Means over seeds, and how far a difference between two of them can be trusted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

NORMAL_QUANTILE = 1.96


def t_quantile(degrees_of_freedom: int) -> float:
    """Student's t at 97.5%, which bounds a two-sided 95% interval."""
    from scipy.special import stdtrit  # Imported here, since a report of single seeds needs none.

    return float(stdtrit(degrees_of_freedom, 0.975))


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
        margin = t_quantile(count - 1) * deviation / math.sqrt(count)
        return cls(mean, mean - margin, mean + margin, count)

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{self.low:+.2f}, {self.high:+.2f}]"
        return f"{self.mean:+.2f}{interval}"


def least_significant_difference(rows: Sequence[Sequence[float]], paired: bool) -> float:
    """Fisher's least significant difference between the means of rows of one value a seed.

    If the rows are `paired` by seed, what a seed adds to every row is not counted as error. The
    error is pooled over all rows. An estimate from the few seeds of two rows would be so uncertain
    that a far worse row could pass for a tie.
    """
    seeds = len(rows[0])
    residuals = [[value - math.fsum(row) / seeds for value in row] for row in rows]
    seed_effects = [
        math.fsum(column) / len(rows) * paired for column in zip(*residuals, strict=True)
    ]
    squares = math.fsum(
        (a - b) ** 2 for row in residuals for a, b in zip(row, seed_effects, strict=True)
    )
    freedom = (len(rows) - paired) * (seeds - 1)
    return t_quantile(freedom) * math.sqrt(2 * squares / freedom / seeds)


def sampling_error(accuracy: float, images: int) -> float:
    """The 95% margin of a gap between two single runs, from the size of the test set alone."""
    return NORMAL_QUANTILE * math.sqrt(2 * accuracy * (100 - accuracy) / images)
