"""From predictions and given labels to the noise behind them, and to each label's truth.

`transition[true, given]` is the chance that a sample of one class carries the label of another.
"""

from typing import NamedTuple

import torch
from torch import Tensor

TINY = 1e-12
POWERS = (1, 1.25, 1.5, 2, 2.5, 3, 4, 6)
PSEUDO_COUNTS = 20


class NoiseModel(NamedTuple):
    calibrated: Tensor  # P(true class | image)
    transition: Tensor
    prior: Tensor  # the share of each true class
    reliability: (
        Tensor  # from 0 to 1: how good all predictions are, compared with the most confident
    )


def normalised(rows: Tensor) -> Tensor:
    return rows / rows.sum(-1, keepdim=True).clamp_min(TINY)


def balanced(probabilities: Tensor, prior: Tensor, rounds: int = 5) -> Tensor:
    """Rescale classes towards the shares in `prior`, so that no class takes over another."""
    for _ in range(rounds):
        probabilities = normalised(probabilities * (prior / probabilities.mean(0).clamp_min(TINY)))
    return probabilities


def counted(beliefs: Tensor, labels: Tensor) -> Tensor:
    """Belief in each true class (row), summed over the samples with each given label (column)."""
    classes = beliefs.shape[1]
    return beliefs.new_zeros(classes, classes).index_add_(0, labels, beliefs).T


def smoothed(counts: Tensor) -> Tensor:
    """Counts as a transition matrix, in which a class with few of them follows the overall rate."""
    identity = torch.eye(len(counts), device=counts.device)
    kept = (counts.trace() + 1) / (counts.sum() + 2)
    overall = kept * identity + (1 - kept) * normalised(1 - identity)
    return normalised(counts + PSEUDO_COUNTS * overall)


def class_prior(transition: Tensor, labels: Tensor, evidence: float) -> Tensor:
    """The true class shares that explain the label counts, given the noise.

    Heavy noise hides the shares, and solving for them then magnifies chance. So the answer shrinks
    towards equal shares as far as `evidence` samples could not tell the two apart (James–Stein).
    """
    classes = len(transition)
    observed = normalised(labels.bincount(minlength=classes).to(transition))
    prior = equal = torch.full_like(observed, 1 / classes)
    for _ in range(100):
        prior = prior * (transition @ (observed / (prior @ transition).clamp_min(TINY)))
    expected = equal @ transition
    surprise = evidence * ((observed - expected).square() / expected.clamp_min(TINY)).sum()
    return torch.lerp(equal, prior, (1 - 2 * classes / surprise.clamp_min(TINY)).clamp_min(0))


def tempered(predictions: Tensor, power: float, prior: Tensor) -> Tensor:
    return balanced((predictions.clamp_min(TINY).log() * power).softmax(1), prior)


def anchor_agreement(predictions: Tensor, labels: Tensor, prior: Tensor, share: float) -> Tensor:
    """How often the most typical samples of each class carry that class's label."""
    counts = (share * len(labels) * prior).ceil()
    typical = predictions.topk(int(counts.max()), dim=0).indices
    in_share = torch.arange(len(typical), device=labels.device)[:, None] < counts
    agrees = labels[typical] == torch.arange(len(prior), device=labels.device)
    return (agrees & in_share).sum() / counts.sum()


def estimate_noise(
    predictions: Tensor, labels: Tensor, prior: Tensor, anchors: float = 0.5
) -> NoiseModel:
    """Explain the given labels as noisy draws from a calibrated form of the predictions.

    Confident predictions stand in for true classes. A posterior must not: it has seen the labels,
    and the estimate then drifts towards "no noise", which explains any labels equally well.
    `anchors` is the share of each class that counts as most confident.
    """
    predictions = balanced(predictions, prior)
    weights = tempered(predictions, 2, prior).amax(1, keepdim=True) ** 4
    weights /= weights.mean()
    pattern = smoothed(counted(tempered(predictions, 8, prior) * weights, labels))

    # A mistaken prediction looks like a wrong label, so the noise level is measured only on the
    # most confident samples.
    agreement = prior @ pattern.diag()
    anchored = anchor_agreement(predictions, labels, prior, anchors)
    excess = (anchored - agreement) / (1 - agreement)
    transition = pattern.lerp(torch.eye(len(prior), device=prior.device), excess.clamp(0, 0.99))

    # Training on noisy and mixed labels makes a network underconfident, so we fit a temperature.
    def likelihood(power: float) -> Tensor:
        return (tempered(predictions, power, prior) * transition.T[labels]).sum(1).log().mean()

    power = POWERS[int(torch.stack([likelihood(power) for power in POWERS]).argmax())]
    calibrated = tempered(predictions, power, prior)

    chance = prior[labels].mean()
    overall = (calibrated.argmax(1) == labels).float().mean()
    reliability = ((overall - chance) / (anchored - chance).clamp_min(1e-3)).clamp(0, 1)
    evidence = len(labels) / float(weights.square().mean())
    return NoiseModel(
        calibrated, transition, class_prior(transition, labels, evidence), reliability
    )


def posterior(predictions: Tensor, labels: Tensor, transition: Tensor) -> Tensor:
    """P(true class | image, given label), by Bayes' rule."""
    return normalised(predictions.clamp_min(TINY) * transition.T[labels])


def mass_on(probabilities: Tensor, labels: Tensor) -> Tensor:
    return probabilities.gather(1, labels[:, None])[:, 0]
