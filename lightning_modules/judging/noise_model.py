"""The noise behind given labels: one diffuse rate, and a rate for each pair that stands out.

Each sample keeps only a shortlist of classes, so memory does not grow with samples × classes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.judging.neighbours import pair_counts
from lightning_modules.posterior import TINY, normalised

CANDIDATES = 12
STANDARD_ERRORS = 2  # by which a count must exceed what is expected of it
PRIOR_SAMPLES = 5  # imagined samples of each class, whose labels are as noisy as the whole set's
# Two classes overlap if this share of their images' neighbours is predicted as the other class.
OVERLAP = 0.2
# They are confused often if their disagreements number this share of the smaller one's labels.
FREQUENT = 0.15


class Shortlist(NamedTuple):
    """Both are (sample, candidate). The first candidate is the given label."""

    classes: Tensor
    scores: Tensor

    @classmethod
    def of(cls, scores: Tensor, bias: Tensor, labels: Tensor) -> "Shortlist":
        given, others = labels[:, None], min(CANDIDATES, scores.shape[1]) - 1
        best = (scores + bias).scatter_(1, given, -math.inf).topk(others).indices
        classes = torch.hstack([given, best])
        return cls(classes, scores.gather(1, classes))

    @property
    def labels(self) -> Tensor:
        return self.classes[:, 0]

    def likeliest(self, values: Tensor) -> Tensor:
        return self.classes.gather(1, values.argmax(1, keepdim=True))[:, 0]

    def totals(self, values: Tensor, classes: int) -> Tensor:
        return self.classes.flatten().bincount(values.flatten(), classes)


def label_shares(labels: Tensor, classes: int) -> Tensor:
    return normalised(labels.bincount(minlength=classes) + 1.0)


class NoiseModel:
    """P(given label | true class), fitted by expectation-maximisation.

    A classifier's own errors look like wrong labels between similar classes. So a pair of classes
    gets a rate of its own only if its labels and predictions disagree more than those errors
    explain. All other pairs share one rate, which `spread[true, given]` divides among them.
    """

    def __init__(
        self, shortlist: Shortlist, predicted: Tensor, errors: Tensor, spread: Tensor
    ) -> None:
        """`errors[a, b]` is the share of predictions of a that are expected to be truly b."""
        self.shortlist, self.classes = shortlist, len(errors)
        self.identity = torch.eye(self.classes)
        self.spread = spread * (1 - self.identity)
        counts = pair_counts(predicted, shortlist.labels, self.classes)
        excess = counts - counts.sum(1, keepdim=True) * errors
        self.stands_out = (excess > STANDARD_ERRORS * counts.sqrt()).fill_diagonal_(True)
        self.cells = shortlist.classes, shortlist.labels[:, None].expand_as(shortlist.classes)
        self.transition = self.diffuse(0.2)
        self.likelihood = self.transition[self.cells]  # of each sample's label, by candidate

    def diffuse(self, rate: float | Tensor) -> Tensor:
        return rate * self.spread + (1 - rate * self.spread.sum(1)).clamp_min(TINY).diag()

    def beliefs(self, predictions: Tensor) -> Tensor:
        """P(true class | image, given label), from P(true class | image)."""
        return normalised(predictions * self.likelihood)

    def update(self, beliefs: Tensor) -> None:
        counts = pair_counts(*self.cells, self.classes, beliefs)
        sizes = counts.sum(1, keepdim=True)
        exposure, shared = sizes * self.spread, ~self.stands_out
        overall = ((counts.sum() - counts.trace()) / exposure.sum()).clamp(1e-5, 0.99)
        rate = (counts[shared].sum() + 0.5) / exposure[shared].sum().clamp_min(1)
        diffuse = self.diffuse(torch.minimum(rate, overall))
        counts, sizes = counts + PRIOR_SAMPLES * self.diffuse(overall), sizes + PRIOR_SAMPLES
        self.transition = normalised(torch.where(self.stands_out, counts / sizes, diffuse))
        # No sample counts as evidence for its own kind of mistake.
        by_others = (counts[self.cells] - beliefs) / (sizes[self.cells[0], 0] - beliefs)
        by_others = by_others.clamp_min(TINY)
        self.likelihood = by_others.where(self.stands_out[self.cells], diffuse[self.cells])


def crossing_rates(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For each pair, the share of its counts that cross between its classes, and its variance."""
    totals = counts + counts.diag()[:, None] + 1
    rates = (counts + 0.5) / totals
    variances = rates * (1 - rates) / totals
    return (rates + rates.T) / 2, (variances + variances.T) / 4


def inseparable_pairs(confusions: Tensor, agreement: Tensor) -> Tensor:
    """Which pairs of classes the features cannot tell apart, as a symmetric mask.

    The rows of both tables are predicted classes. The columns of `confusions` are the neighbours'
    predicted classes, and those of `agreement` are given labels.
    """
    overlap, (disagreement, variance) = crossing_rates(confusions)[0], crossing_rates(agreement)
    margin = STANDARD_ERRORS * variance.sqrt()
    explained, at_chance = disagreement - margin < overlap, disagreement + margin > 0.5
    sizes = agreement.sum(0)
    frequent = agreement + agreement.T > FREQUENT * torch.minimum(sizes, sizes[:, None])
    return ((overlap > OVERLAP) & (explained | at_chance) & frequent).fill_diagonal_(False)
