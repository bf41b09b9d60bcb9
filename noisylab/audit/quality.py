"""The images that are blank, or far darker or blurrier than their set."""

from typing import NamedTuple

import numpy as np

BLANK = 6  # levels out of 255, by which no part of the image differs from the rest
DARK = 0.25  # of the set's usual brightness
BLURRY = 0.4  # of the set's usual sharpness
# Images that are so by nature, such as night scenes, have no such fault. That is taken to be the
# case if this share of a split has it.
MOST_FLAWED, MOST_BLANK = 0.2, 0.5
FEWEST_COMPARED = 20  # A smaller split is taken together with all the others.


class Quality(NamedTuple):
    faults: np.ndarray  # `blank`, `dark`, `blurry` or nothing
    scores: np.ndarray

    @classmethod
    def unknown(cls, count: int) -> "Quality":
        return cls(np.full(count, "", object), np.full(count, np.nan))


def score_below(values: np.ndarray, bar: float) -> np.ndarray:
    """1 for a value of zero or less, 0.5 for one at the bar, and towards 0 above it."""
    bar = max(bar, 1e-9)
    return bar / (bar + np.maximum(values, 0))


def quality_of(sketches: np.ndarray, sizes: list[int]) -> Quality:
    """`sizes` are those of the splits, whose sketches follow each other."""
    read, (faults, scores) = sketches["read"], Quality.unknown(len(sketches))
    if not read.any():
        return Quality(faults, scores)
    tests = (
        ("blurry", "sharpness", BLURRY * np.median(sketches["sharpness"][read]), MOST_FLAWED),
        ("dark", "brightness", DARK * np.median(sketches["brightness"][read]), MOST_FLAWED),
        ("blank", "contrast", BLANK, MOST_BLANK),
    )
    for name, measure, bar, most in tests:
        found = np.where(read, score_below(sketches[measure], bar), np.nan)
        overall = (found > 0.5).mean()
        for part in np.split(found, np.cumsum(sizes)[:-1]):
            if ((part > 0.5).mean() if len(part) >= FEWEST_COMPARED else overall) > most:
                part[:] = np.nan
        faults[found > 0.5], scores = name, np.fmax(scores, found)
    return Quality(faults, scores)
