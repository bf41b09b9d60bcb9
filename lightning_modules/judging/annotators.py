"""Several annotators' votes, combined with what the image shows (after Dawid and Skene, 1979).

Each annotator has an error rate, and all share one pattern of which class is mistaken for which.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.judging.neighbours import pair_counts
from lightning_modules.judging.noise_model import PRIOR_SAMPLES
from lightning_modules.posterior import TINY, normalised

EM_STEPS = 20
# People err on the same images, so n votes count as n / (1 + (n - 1) × this) independent ones.
CORRELATION = 0.3


class Votes(NamedTuple):
    """One entry for each vote."""

    samples: Tensor
    annotators: Tensor
    labels: Tensor


def combined_beliefs(votes: Votes, candidates: Tensor, predictions: Tensor, classes: int) -> Tensor:
    """P(candidate is true | image, votes). `predictions` are P(candidate | image)."""
    true, voted = candidates[votes.samples], votes.labels[:, None].expand(-1, candidates.shape[1])
    agrees, sizes = true == voted, votes.annotators.bincount()
    tally = torch.zeros_like(predictions).index_add_(0, votes.samples, agrees.float())
    design_effect = 1 + (tally.sum(1, keepdim=True) - 1).clamp_min(0) * CORRELATION
    beliefs = normalised(tally + predictions)
    for _ in range(EM_STEPS):
        mistakes = beliefs[votes.samples] * ~agrees
        overall = mistakes.sum() / len(mistakes)
        errors = votes.annotators.bincount(mistakes.sum(1)) + PRIOR_SAMPLES * overall
        rates = (errors / (sizes + PRIOR_SAMPLES))[votes.annotators, None]
        pattern = pair_counts(true, voted, classes, mistakes) + PRIOR_SAMPLES / classes
        pattern = normalised(pattern.fill_diagonal_(0))
        likelihood = torch.where(agrees, 1 - rates, rates * pattern[true, voted])
        evidence = torch.zeros_like(predictions).index_add_(
            0, votes.samples, (likelihood + TINY).log()
        )
        beliefs = ((predictions + TINY).log() + evidence / design_effect).softmax(1)
    return beliefs
