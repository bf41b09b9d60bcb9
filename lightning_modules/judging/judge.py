"""The estimator: held-out predictions and a model of the noise take turns to improve each other."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_modules.judging.calibration import Calibration, Scoring
from lightning_modules.judging.kernel_ridge import LANDMARKS, KernelRidge, Targets
from lightning_modules.judging.neighbours import Sample, pair_counts
from lightning_modules.judging.noise_model import (
    STANDARD_ERRORS,
    NoiseModel,
    Shortlist,
    inseparable_pairs,
    label_shares,
)
from lightning_modules.losses import sharpen
from lightning_modules.posterior import normalised

MOST_ROUNDS, SETTLED = 6, 0.01  # Rounds end once one changes under this share of the suggestions.
EM_STEPS, EM_STEPS_ANEW = 6, 18  # in a round, and for a noise model that is fitted on its own
# A neighbour is wrong more often than the image itself, so the scale fitted to it is too low.
NEIGHBOUR_FACTOR = 1.5
LEAST_EVIDENCE = 2  # With less `Scoring.evidence`, the features predict nothing.
SCALE_DOUBT = 2 / 3, 3  # The factors by which the scale may be off give the noise rate's interval.
SMALL_CLASS, WIDEST_USEFUL = 30, 0.25


class Judgement(NamedTuple):
    candidates: Tensor  # (sample, candidate) classes, with the given label first
    beliefs: Tensor  # P(candidate is true | image, given label)
    predicted: Tensor  # from the image alone

    @property
    def suggested(self) -> Tensor:
        return self.candidates.gather(1, self.beliefs.argmax(1, keepdim=True))[:, 0]


class Judge:
    """Judges the labels that it is given, and then those of any other images by the same rule.

    No label is judged by a model that was fitted to its fold.
    """

    inseparable: Tensor  # (class, class)

    def __init__(
        self,
        features: Tensor,
        labels: Tensor,
        folds: Tensor,
        classes: int,
        draws: np.random.Generator,
    ) -> None:
        order = torch.from_numpy(draws.permutation(len(labels)))
        self.labels, self.classes = labels, classes
        self.ridge = KernelRidge(features, folds, order[:LANDMARKS])
        self.sample = Sample.of(labels, order)
        self.neighbours: Tensor | None = None
        self.calibration = Calibration(8, label_shares(labels, classes).log())
        self.judgement = Judgement(labels[:, None], torch.ones(len(labels), 1), labels)
        self.run_round()
        # Later rounds learn from the earlier ones' predictions, so only the first can tell this.
        self.at_chance = self.scoring.evidence < LEAST_EVIDENCE
        if self.at_chance:
            self.inseparable = torch.ones_like(self.inseparable)
            self.judgement = self.judged(self.noise)
            return
        before = labels
        for _ in range(MOST_ROUNDS - 1):
            if ((suggested := self.judgement.suggested) != before).float().mean() < SETTLED:
                break
            before = suggested
            self.run_round()

    def run_round(self) -> None:
        ridge, sample, classes = self.ridge, self.sample, self.classes
        beliefs = Targets(*self.judgement[:2])
        ridge.fit(beliefs._replace(probabilities=sharpen(beliefs.probabilities, 0.5)), classes)
        outputs = torch.empty(len(sample.rows), classes)
        for rows, block in ridge.predictions(ridge.features[sample.rows], ridge.folds[sample.rows]):
            outputs[rows] = block
        self.scoring = Scoring.fit(outputs, beliefs.dense(sample.rows, classes), sample.weights)
        shortlist = self.shortlist(ridge.features, self.labels, ridge.folds)

        calibration, scores = self.calibration, self.scoring(outputs)
        if self.neighbours is None:
            self.neighbours = sample.neighbours(ridge, shortlist.likeliest(shortlist.scores))
        for _ in range(2):  # The predictions depend a little on the scale, through the biases.
            predicted = shortlist.likeliest(calibration.logits(shortlist))
            votes, weights = predicted[self.neighbours], sample.shares(self.neighbours, predicted)
            calibration = calibration.fitted_to_neighbours(scores, votes, weights)
        least = NEIGHBOUR_FACTOR * calibration.scale
        calibration = calibration._replace(scale=least)

        predicted = shortlist.likeliest(calibration.logits(shortlist))
        confusions = sample.confusions(self.neighbours, predicted, classes)
        # Two neighbours disagree when either is wrong, so half of that is each one's error.
        self.errors = normalised(confusions + torch.eye(classes)) / 2
        noise = NoiseModel(shortlist, predicted, self.errors, label_shares(self.labels, classes))
        for step in range(EM_STEPS):
            if step % 2 == 0:
                calibration = calibration.fitted_to_labels(shortlist, noise.likelihood, least)
            predictions = calibration.probabilities(shortlist)
            noise.update(posterior := noise.beliefs(predictions))
            calibration = calibration.balanced(shortlist, predictions, posterior)

        self.calibration, self.noise = calibration, noise
        predicted = shortlist.likeliest(calibration.logits(shortlist))
        self.agreement = pair_counts(predicted, self.labels, classes)
        self.inseparable = inseparable_pairs(
            sample.confusions(self.neighbours, predicted, classes), self.agreement
        )
        self.judgement = self.judged(noise)

    def shortlist(self, features: Tensor, labels: Tensor, folds: Tensor) -> Shortlist:
        bias, rows, parts = self.calibration.bias / self.calibration.scale, [], []
        for block, outputs in self.ridge.predictions(features, folds):
            rows.append(block)
            parts.append(Shortlist.of(self.scoring(outputs), bias, labels[block]))
        order = torch.cat(rows).argsort()
        return Shortlist(*(torch.cat(column)[order] for column in zip(*parts, strict=True)))

    def probabilities(self, features: Tensor, folds: Tensor) -> Tensor:
        """P(class | image), for every class."""
        scores = torch.empty(len(features), self.classes)
        for rows, outputs in self.ridge.predictions(features, folds):
            scores[rows] = self.scoring(outputs)
        return (self.calibration.scale * scores + self.calibration.bias).softmax(1)

    def judged(self, noise: NoiseModel) -> Judgement:
        """Between classes that the features cannot tell apart, the given label stands."""
        shortlist, predictions = noise.shortlist, self.calibration.probabilities(noise.shortlist)
        beliefs = noise.beliefs(predictions).masked_fill(self.inseparable[noise.cells], 0)
        beliefs[:, 0] = (1 - beliefs[:, 1:].sum(1)).clamp_min(0)
        return Judgement(shortlist.classes, beliefs, shortlist.likeliest(predictions))

    def noise_in(
        self, shortlist: Shortlist, spread: Tensor, calibration: Calibration
    ) -> NoiseModel:
        predictions = calibration.probabilities(shortlist)
        noise = NoiseModel(shortlist, shortlist.likeliest(predictions), self.errors, spread)
        for _ in range(EM_STEPS_ANEW):
            noise.update(noise.beliefs(predictions))
        return noise

    def __call__(self, features: Tensor, labels: Tensor, folds: Tensor) -> Judgement:
        """Other images, such as a test split. `folds` is -1 for those unrelated to the first ones.

        They may be cleaner or noisier than the first, so their noise is fitted anew. They are
        seldom enough to show its pattern, so that is expected to be much like the first one's.
        """
        shares = label_shares(self.labels, self.classes)
        mistakes = self.noise.transition.clone().fill_diagonal_(0)
        pattern = mistakes * (shares @ (1 - shares)) / (shares @ mistakes.sum(1))
        shortlist = self.shortlist(features, labels, folds)
        return self.judged(self.noise_in(shortlist, (pattern + shares) / 2, self.calibration))

    def inseparable_classes(self) -> list[tuple[int, int]]:
        """The pairs, the most often confused first. Those of a few stray labels are left out."""
        counts = (self.agreement + self.agreement.T).triu(1) * self.inseparable
        pairs = (counts > STANDARD_ERRORS**2).nonzero().tolist()
        return sorted(map(tuple, pairs), key=lambda pair: -counts[pair])

    def caution(self) -> str | None:
        """Why the share of wrong labels cannot be estimated, if so."""
        sizes, (low, high) = self.labels.bincount(), self.interval
        usual_size = int(sizes[self.labels].median())  # that of the median image's class
        if self.at_chance:
            return "the features predict the labels no better than chance"
        if usual_size < SMALL_CLASS:
            return f"the classes are too small, with about {usual_size} distinct images each"
        if high - low > WIDEST_USEFUL:
            return "the predictions are too uncertain to tell wrong labels from their own errors"
        return None

    @cached_property
    def interval(self) -> tuple[float, float]:
        """What the share of wrong labels would be, were the predictions less or more reliable."""
        shortlist, rates = self.noise.shortlist, []
        for factor in SCALE_DOUBT:
            calibration = Calibration(self.calibration.scale * factor, self.calibration.bias)
            noise = self.noise_in(shortlist, self.noise.spread, calibration)
            rates.append(
                1 - float(noise.beliefs(calibration.probabilities(shortlist))[:, 0].mean())
            )
        rates.append(rate := 1 - float(self.judgement.beliefs[:, 0].mean()))
        samples = len(self.labels)
        margin = STANDARD_ERRORS * math.sqrt((rate * (1 - rate) + 1 / samples) / samples)
        return max(0, min(rates) - margin), min(1, max(rates) + margin)
