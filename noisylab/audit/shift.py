"""Whether a validation or test split is unlike the training images.

It is a nearest-neighbour two-sample test (Schilling, 1986). If two equal samples come from one
source, half of an image's neighbours are in its own sample.
"""

import numpy as np
import torch
from torch.nn.functional import normalize

from datamodules.batch import generator
from datamodules.dataset import Split
from lightning_modules.judging.kernel_ridge import standardisation
from noisylab.run.features.stage import feature_matrix

SAMPLED, NEIGHBOURS = 1000, 5
# A large split can differ measurably and yet too little to mislead, so the excess has a floor.
LEAST_EXCESS, STANDARD_ERRORS = 0.1, 4


def one_of_each_group(split: Split, draws: np.random.Generator) -> np.ndarray:
    """Rows in random order. Copies and group-mates are each other's neighbours in any split."""
    assert split.groups is not None
    order = draws.permutation(len(split))
    return order[np.sort(np.unique(split.groups[order], return_index=True)[1])]


def is_shifted(train: Split, other: Split) -> bool:
    """Both hold features, and their groups are numbered together."""
    draws, firsts, seconds = generator(0, 0, "shift"), [], []
    train_rows, other_rows = (one_of_each_group(split, draws) for split in (train, other))
    other_rows = other_rows[:SAMPLED]
    # Both samples get as many of each class, so that other class shares are not taken for a shift.
    for label in np.unique(other.labels[other_rows]):
        first = train_rows[train.labels[train_rows] == label]
        second = other_rows[other.labels[other_rows] == label]
        firsts += first[: len(second)].tolist()
        seconds += second[: len(first)].tolist()
    if len(firsts) <= NEIGHBOURS:
        return False
    features = torch.cat([feature_matrix(train)[firsts], feature_matrix(other)[seconds]])
    centre, scale = standardisation(features)
    directions = normalize((features - centre) * scale)
    nearest = (directions @ directions.T).fill_diagonal_(-2).topk(NEIGHBOURS).indices
    is_second = torch.arange(len(features)) >= len(firsts)
    excess = float((is_second[nearest] == is_second[:, None]).float().mean()) - 0.5
    # Neighbours are often mutual, which at most doubles the variance of a share.
    return excess > max(LEAST_EXCESS, STANDARD_ERRORS * (0.5 / nearest.numel()) ** 0.5)
