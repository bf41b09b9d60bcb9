"""From a regression's outputs to class probabilities."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import softplus

from lightning_modules.judging.noise_model import Shortlist
from lightning_modules.posterior import TINY

FLOOR = 2  # standard deviations, below which an output is mostly the regression's own noise
SCALES = 0.1, 300
# How firmly the scale and the biases are held to their expected values, counted in samples.
SCALE_PRIOR, BIAS_PRIOR = 4, 2


class Scoring(NamedTuple):
    """Makes outputs comparable between classes, by what the other classes' images get."""

    background: Tensor
    deviation: Tensor
    evidence: float  # the standard errors by which classes' own images get more than the others

    @classmethod
    def fit(cls, outputs: Tensor, beliefs: Tensor, weights: Tensor) -> "Scoring":
        inside, outside = beliefs * weights[:, None], (1 - beliefs) * weights[:, None]
        level, background = ((w * outputs).sum(0) / (w.sum(0) + TINY) for w in (inside, outside))
        squares = inside * (outputs - level).square() + outside * (outputs - background).square()
        deviation = (squares.sum(0) / weights.sum()).sqrt().clamp_min(1e-6)
        precision = beliefs.sum(0) * (1 - beliefs.mean(0))
        evidence = precision @ ((level - background) / deviation) / precision.sum().sqrt()
        return cls(background, deviation, float(evidence.nan_to_num()))

    def __call__(self, outputs: Tensor) -> Tensor:
        """The outputs estimate probabilities, so their logarithm, softly floored, is a logit."""
        return (
            softplus((outputs - self.background) / (FLOOR * self.deviation)).clamp_min(TINY).log()
        )


def best_scale(cost: Callable[[float], Tensor], low: float, high: float) -> float:
    bounds = math.log(low), math.log(high)
    found = minimize_scalar(
        lambda log: float(cost(math.exp(log))), bounds=bounds, options={"xatol": 0.02}
    )
    return math.exp(found.x)


class Calibration(NamedTuple):
    """Logits are `scale × scores + bias`. The scale is the inverse of a temperature."""

    scale: float
    bias: Tensor

    def logits(self, shortlist: Shortlist) -> Tensor:
        return self.scale * shortlist.scores + self.bias[shortlist.classes]

    def probabilities(self, shortlist: Shortlist) -> Tensor:
        return self.logits(shortlist).softmax(1)

    def fitted_to_neighbours(self, scores: Tensor, votes: Tensor, weights: Tensor) -> "Calibration":
        """With the scale at which `scores` best foretell `votes`, the neighbours' predictions."""

        def cost(scale: float) -> Tensor:
            return -(weights * (scale * scores + self.bias).log_softmax(1).gather(1, votes)).sum()

        return self._replace(scale=best_scale(cost, *SCALES))

    def fitted_to_labels(
        self, shortlist: Shortlist, likelihood: Tensor, least: float
    ) -> "Calibration":
        """With the scale, no less than `least`, that makes the given labels likeliest."""

        def cost(scale: float) -> Tensor:
            chances = (self._replace(scale=scale).probabilities(shortlist) * likelihood).sum(1)
            return SCALE_PRIOR * math.log(scale / least) ** 2 - (chances + TINY).log().sum()

        return self._replace(scale=best_scale(cost, max(least, self.scale / 2), 2 * self.scale))

    def balanced(self, shortlist: Shortlist, predictions: Tensor, beliefs: Tensor) -> "Calibration":
        """A damped Newton step towards biases that predict each class as often as it is believed.

        A small class says little about its bias, which therefore leans to the log of its size.
        """
        classes = len(self.bias)
        believed = shortlist.totals(beliefs, classes)
        drift = self.bias - believed.log1p()
        gradient = believed - shortlist.totals(predictions, classes)
        gradient -= BIAS_PRIOR * (drift - drift.mean())
        curvature = 2 * shortlist.totals(predictions * (1 - predictions), classes) + BIAS_PRIOR
        return self._replace(bias=self.bias + torch.clamp(gradient / curvature, -2, 2))
