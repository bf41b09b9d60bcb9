"""Telling apart the candidates that a search's first round leaves tied.

A third of the data can favour another augmentation than all of it does. So the tied leaders train
again on three quarters, with a new quarter held out each time, for as long as they stay tied.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from datamodules.batch import generator
from datamodules.dataset import Split
from datamodules.holdout import units_of
from lightning_modules.folds import stratified_group_folds

FOLDS = 4
MOST_TIED = 4
# Past this many held-out images, a gap that is still within chance is too small to matter.
ENOUGH = 1500
# For each candidate, 100 for each held-out image that it got right and 0 for the others.
Outcomes = dict[str, np.ndarray]


def gaps(outcomes: Outcomes) -> Iterator[tuple[str, float, float]]:
    """Best first: each candidate's gap to the best, and its standard error on the same images."""
    ranked = sorted(outcomes, key=lambda name: -outcomes[name].mean())
    for name in ranked:
        behind = outcomes[ranked[0]] - outcomes[name]
        yield name, behind.mean(), behind.std() / math.sqrt(len(behind))


def leaders(outcomes: Outcomes) -> list[str]:
    return [name for name, gap, error in gaps(outcomes) if gap <= 2 * error][:MOST_TIED]


def folds_of(split: Split, seed: int) -> Iterator[tuple[Split, Split]]:
    draws = generator(seed, 0, "play-off")
    folds = stratified_group_folds(units_of(split), split.labels, FOLDS, draws)
    for fold in range(min(FOLDS, math.ceil(ENOUGH * FOLDS / len(split)))):
        # A few large groups can leave a fold empty, or fill it with everything.
        if 0 < (folds == fold).sum() < len(split) - 1:
            yield (
                split.take(np.flatnonzero(folds != fold)),
                split.take(np.flatnonzero(folds == fold)),
            )


def play_off(
    tied: list[str], split: Split, seed: int, score: Callable[[str, int, Split, Split], np.ndarray]
) -> Outcomes:
    """The outcomes of those that stayed in to the last fold. `score` trains one on one fold."""
    outcomes: Outcomes = {}
    for fold, parts in enumerate(folds_of(split, seed)):
        if len(tied) > 1:
            outcomes = {n: np.append(outcomes.get(n, []), score(n, fold, *parts)) for n in tied}
            tied = leaders(outcomes)
    return outcomes
