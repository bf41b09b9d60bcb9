"""Loss terms and target transforms. All take float32 logits and never take the log of zero."""

import math

import torch
from torch import Tensor


def sharpen(probabilities: Tensor, temperature: float) -> Tensor:
    powered = probabilities ** (1 / temperature)
    return powered / powered.sum(-1, keepdim=True)


def as_probabilities(labels: Tensor, classes: int) -> Tensor:
    """One-hot rows. `one_hot` checks its range on the host, which would wait for the device."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def negative_entropy(logits: Tensor) -> Tensor:
    """The confidence penalty of Pereyra et al., 2017."""
    return (logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()


def prior_penalty(logits: Tensor, prior: Tensor) -> Tensor:
    """KL from `prior` to the batch's mean prediction (Tanaka et al., 2018)."""
    log_mean = logits.log_softmax(1).logsumexp(0) - math.log(len(logits))
    return (torch.xlogy(prior, prior) - prior * log_mean).sum()


def jensen_shannon(logits: Tensor) -> Tensor:
    """AugMix's consistency loss, from logits shaped (view, sample, class)."""
    log_mean = logits.softmax(2).mean(0).clamp(1e-7, 1).log()
    return (logits.softmax(2) * (logits.log_softmax(2) - log_mean)).sum(2).mean()


def reverse_cross_entropy(logits: Tensor, targets: Tensor, log_zero: float) -> Tensor:
    """−Σ p log y, with log 0 taken to be `log_zero` (Wang et al., 2019)."""
    return -log_zero * (1 - (targets * logits.softmax(1)).sum(1)).mean()
