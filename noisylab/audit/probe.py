"""Judging labels from fixed features, by a linear head and by nearest neighbours.

Neither sees a sample's own label. They take turns with the estimate of the noise, each round
learning from the labels as the round before corrected them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from datamodules.batch import generator
from lightning_modules.losses import as_probabilities
from lightning_modules.posterior import TINY, estimate_noise, normalised, posterior

FOLDS = 5
ROUNDS = 3
PENALTIES = (3000, 1000, 300, 100, 30, 10, 3)
NEIGHBOURS = 10
# Neighbours are sought among at most this many samples, which keeps the time linear.
POOL = 10_000
# Added to each class's share of the votes, so that ten neighbours cannot rule a class out.
VOTE_FLOOR = 0.02
# Held-out predictions memorise nothing, so most of a class can stand for it. That matters where
# people made the labels: they seldom mistake the most typical images.
ANCHORS = 0.8


class Probe(NamedTuple):
    head: nn.Linear
    beliefs: Tensor  # P(true class | features, given label)
    transition: Tensor


def fit(start: Tensor, inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """Ridge logistic regression on soft targets. The last input is constant, and unpenalised."""
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weights],
        max_iter=40,
        history_size=10,
        line_search_fn="strong_wolfe",
        tolerance_change=1e-6,
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        ridge = penalty / (2 * len(inputs)) * weights[:-1].square().sum()
        value = cross_entropy(inputs @ weights, targets) + ridge
        value.backward()
        return value

    optimizer.step(loss)
    return weights.detach()


class CrossValidation:
    """One set of weights for each fold, kept from fit to fit as the next one's start."""

    def __init__(self, inputs: Tensor, labels: Tensor, order: Tensor, classes: int) -> None:
        self.inputs = inputs
        # Dealt out class by class, so that every fold leaves most of a small class to learn from.
        self.folds = order[labels[order].argsort(stable=True)].argsort() % FOLDS
        self.weights = torch.zeros(FOLDS, inputs.shape[1], classes)

    def logits(self, targets: Tensor, penalty: float) -> Tensor:
        logits = torch.empty_like(targets)
        for fold in range(FOLDS):
            held = self.folds == fold
            self.weights[fold] = fit(
                self.weights[fold], self.inputs[~held], targets[~held], penalty
            )
            logits[held] = self.inputs[held] @ self.weights[fold]
        return logits

    def best_penalty(self, targets: Tensor) -> float:
        """Weaken the penalty for as long as held-out labels become likelier."""
        losses: dict[float, float] = {}
        for penalty in PENALTIES:
            losses[penalty] = float(cross_entropy(self.logits(targets, penalty), targets))
            if losses[penalty] > min(losses.values()):
                break
        return min(losses, key=losses.__getitem__)


def nearest(features: Tensor, pool: Tensor) -> Tensor:
    """For each sample, the rows of its neighbours in `pool` by cosine, leaving out itself."""
    unit, count = normalize(features), min(NEIGHBOURS, len(pool) - 1)
    candidates, found = unit[pool].T, []
    for rows in torch.arange(len(features)).split(1024):
        similarity = (unit[rows] @ candidates).masked_fill_(rows[:, None] == pool, -2)
        found.append(pool[similarity.topk(count).indices])
    return torch.cat(found)


def fit_probe(features: Tensor, labels: Tensor, classes: int, seed: int = 0) -> Probe:
    centre = features.mean(0)
    scale = (features - centre).square().mean().sqrt().clamp_min(TINY)
    inputs = torch.cat([(features - centre) / scale, torch.ones(len(features), 1)], dim=1)
    order = torch.from_numpy(generator(seed, 0, "folds").permutation(len(labels)))
    validation = CrossValidation(inputs, labels, order, classes)
    neighbours = nearest(inputs[:, :-1], order[:POOL])

    beliefs = as_probabilities(labels, classes)
    prior, penalty = normalised(beliefs.sum(0) + 1), validation.best_penalty(beliefs)
    for _ in range(ROUNDS):
        votes = beliefs[neighbours].mean(1) + VOTE_FLOOR
        together = normalised(
            (validation.logits(beliefs, penalty).softmax(1) * votes.sqrt()).sqrt()
        )
        calibrated, transition, prior, _ = estimate_noise(together, labels, prior, ANCHORS)
        beliefs = posterior(calibrated, labels, transition)

    weights, head = (
        fit(validation.weights.mean(0), inputs, beliefs, penalty),
        nn.Linear(len(centre), classes),
    )
    slopes = weights[:-1] / scale
    head.load_state_dict({"weight": slopes.T, "bias": weights[-1] - centre @ slopes})
    return Probe(head, beliefs, transition)
