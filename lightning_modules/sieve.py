"""Sieve: this project's own method. It estimates the noise, and is told nothing about it.

A running average of the network predicts every sample; Bayes' rule, with an estimated transition
matrix, turns that into trust in the given label. docs/sieve.md credits the ideas it borrows.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from datamodules.batch import Batch, Pass
from lightning_modules.distributed import from_first
from lightning_modules.losses import as_probabilities, sharpen
from lightning_modules.method import Method, Verdict
from lightning_modules.networks import Classifier
from lightning_modules.posterior import balanced, estimate_noise, mass_on, normalised, posterior
from lightning_modules.standard import supervised_loss

TEACHER_UPDATES = 20  # an epoch
TEACHER_RATE = 0.1
PREDICTION_RATE = 0.5


class Sieve(Method):
    """Trains on the `warmup` view, then on the mixed `train` view; judges on the `warmup` view.

    A doubted label is replaced only by a guess whose probability exceeds `confidence`.
    """

    predictions: Tensor
    prior: Tensor
    transition: Tensor
    beliefs: Tensor
    targets: Tensor

    def __init__(
        self,
        networks: Sequence[Classifier],
        warmup_epochs: int = 10,
        confidence: float = 0.8,
        **shared: Any,
    ) -> None:
        super().__init__(networks, **shared)
        self.warmup_epochs, self.confidence = warmup_epochs, confidence
        self.teachers = copy.deepcopy(self.networks).requires_grad_(False)

    @property
    def deployed(self) -> nn.ModuleList:
        return self.teachers

    def setup(self, stage: str) -> None:
        classes = self.data.num_classes
        given = as_probabilities(torch.from_numpy(self.data.given_labels), classes)
        self.register_buffer("predictions", torch.full_like(given, 1 / classes))
        self.register_buffer("prior", normalised(given.sum(0) + 1))
        self.register_buffer("transition", torch.eye(classes))
        self.register_buffer("beliefs", given.clone())
        self.register_buffer("targets", given)

    def phase(self, epoch: int) -> str:
        return "warm-up" if epoch < self.warmup_epochs else "sieving"

    def passes(self, epoch: int) -> list[Pass]:
        return [Pass(views=("warmup",), mixed_views=0) if epoch < self.warmup_epochs else Pass()]

    def training_step(self, batch: Batch) -> None:
        targets = self.targets[batch.indices]
        self.descend(supervised_loss, batch, batch.views, targets, self.plan(batch))
        steps = int(self.trainer.num_training_batches)
        if (steps - 1 - batch.step) % max(1, steps // TEACHER_UPDATES) == 0:
            self.update_teacher()

    def update_teacher(self) -> None:
        teacher, student = (
            [tensor for tensor in side.state_dict().values() if tensor.is_floating_point()]
            for side in (self.teachers, self.networks)
        )
        # The untrained start must not linger in the average.
        rate = max(TEACHER_RATE, 1 / self.global_step)
        get_ema_multi_avg_fn(1 - rate)(teacher, student, None)

    def review(self, epoch: int) -> None:
        if epoch < self.warmup_epochs:
            return
        labels, classes = self.data.labels["train"], self.data.num_classes
        rows, (logits,) = self.predict("train", view="warmup")
        rate = 1.0 if epoch == self.warmup_epochs else PREDICTION_RATE
        self.predictions[rows] = self.predictions[rows].lerp(logits.softmax(1), rate)

        noise = estimate_noise(self.predictions, labels, self.prior)
        self.prior, self.transition = (
            from_first(noise.prior),
            from_first(noise.transition.contiguous()),
        )
        self.beliefs = from_first(posterior(noise.calibrated, labels, self.transition))
        clean = mass_on(self.beliefs, labels)[:, None]

        sureness, guess = balanced(sharpen(self.beliefs, 0.5), self.prior).max(1)
        # A weak network that learns its own guesses drifts away from the classes.
        weight = (sureness > self.confidence) * noise.reliability**4
        guessed = as_probabilities(guess, classes) * weight[:, None]
        targets = torch.lerp(guessed, as_probabilities(labels, classes), clean)
        self.targets = from_first(targets / targets.sum(1).mean())
        self.record({"estimated_noise_rate": 1 - clean.mean().item()})

    def verdict(self) -> Verdict | None:
        if self.finished_epochs < self.warmup_epochs:
            return None
        clean = mass_on(self.beliefs, self.data.labels["train"])
        return Verdict(clean[None], self.beliefs.argmax(1), transition=self.transition)
