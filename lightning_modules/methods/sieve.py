"""Sieve: this project's own method. It estimates the noise, and is told nothing about it.

A running average of the network predicts every sample; Bayes' rule, with an estimated transition
matrix, turns that into trust in the given label. docs/sieve.md credits the ideas it borrows.
"""

import copy
import math
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import get_ema_multi_avg_fn

from lightning_modules.distributed import from_first
from lightning_modules.losses import sharpen
from lightning_modules.method import Batch, Method, MethodOptions, Pass, Problem, Verdict
from lightning_modules.options import Entry, Share
from lightning_modules.posterior import balanced, estimate_noise, mass_on, normalised, posterior

TEACHER_UPDATES = 20  # an epoch
TEACHER_RATE = 0.1
PREDICTION_RATE = 0.5
SMALL_IMAGES = {"model.name": "preact_resnet18", "trainer.max_epochs": 300}
BY_DATA: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("mnist", "cifar10", "cifar100"), SMALL_IMAGES),
    "arrays": {"model.name": "preact_resnet18"},
    "clothing1m": {"trainer.max_epochs": 10},  # Its epochs cover all million images.
}


class Sieve(Method):
    """Trains on the `warmup` view, then on the mixed `train` view; judges on the `warmup` view."""

    class Options(MethodOptions):
        warmup_epochs: PositiveInt = 10
        # A doubted label is replaced only by a guess whose probability exceeds this.
        confidence: Share = 0.8
        warmup_augment: list[Entry] = Field([])

    predictions: Tensor
    prior: Tensor
    transition: Tensor
    beliefs: Tensor
    targets: Tensor

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        """These depend on the size of the data and of the run, never on the noise."""
        largest = 256 if (problem.size or 0) <= 64 else 64
        batch = min(largest, max(32, 2 ** int(math.log2(max(1, problem.samples / 100)))))
        return BY_DATA.get(problem.data, {}) | {
            "augment": [*problem.crop_and_flip, "autoaugment", "cutmix"],
            "data.batch_size": batch,
            "model.final_norm": True if problem.network == "preact_resnet18" else None,
            "optimizer.lr": round(
                (0.02 if problem.pretrained else 0.1) * math.sqrt(batch / 256), 4
            ),
            "optimizer.weight_decay": 7e-4,
            "optimizer.nesterov": True,
            "optimizer.schedule": "cosine",
            "method.warmup_augment": problem.weak_part,
            "method.warmup_epochs": min(12, math.ceil(problem.epochs / 5)),
        }

    @classmethod
    def mixing(cls, options: Any) -> dict[str, Any]:
        return {"probability": 0.7, "per_sample": True}

    @property
    def deployed(self) -> nn.ModuleList:
        return self.teachers

    @property
    def warmup_epochs(self) -> int:  # type: ignore[override]
        return self.options.warmup_epochs

    def setup(self, stage: str) -> None:
        self.teachers = copy.deepcopy(self.networks).requires_grad_(False)
        classes, given = self.num_classes, self.one_hot(torch.from_numpy(self.data.given_labels))
        self.register_buffer("predictions", torch.full_like(given, 1 / classes))
        self.register_buffer("prior", normalised(given.sum(0) + 1))
        self.register_buffer("transition", torch.eye(classes))
        self.register_buffer("beliefs", given.clone())
        self.register_buffer("targets", given)

    def phase(self, epoch: int) -> str:
        return "warm-up" if epoch < self.warmup_epochs else "sieving"

    def passes(self, epoch: int) -> list[Pass]:
        warming_up = epoch < self.warmup_epochs
        return [Pass(views=("warmup",), mixed_views=0) if warming_up else Pass()]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        # A target need not sum to 1: its mass is the sample's weight.
        images, targets = self.mixed(batch, batch.images, self.targets[batch.indices])
        return {"loss": cross_entropy(self.network(images), targets)}

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        steps = int(self.trainer.num_training_batches)
        if (steps - 1 - batch.step) % max(1, steps // TEACHER_UPDATES) == 0:
            teacher, student = (
                [t for t in (*side.parameters(), *side.buffers()) if t.is_floating_point()]
                for side in (self.teachers, self.networks)
            )
            # The untrained start must not linger in the average.
            rate = max(TEACHER_RATE, 1 / self.global_step)
            get_ema_multi_avg_fn(1 - rate)(teacher, student, None)

    def review(self, epoch: int) -> None:
        if epoch < self.warmup_epochs:
            return
        labels = self.data.labels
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

        confidence, guess = balanced(sharpen(self.beliefs, 0.5), self.prior).max(1)
        # A weak network that learns its own guesses drifts away from the classes.
        weight = (confidence > self.options.confidence) * noise.reliability**4
        guessed = self.one_hot(guess) * weight[:, None]
        targets = torch.lerp(guessed, self.one_hot(labels), clean)
        self.targets.copy_(from_first(targets / targets.sum(1).mean()))
        self.log("estimated_noise_rate", 1 - clean.mean().item())

    def verdict(self) -> Verdict | None:
        if self.finished_epochs < self.warmup_epochs:
            return None
        clean = mass_on(self.beliefs, self.data.labels)
        return Verdict(clean[None], self.beliefs.argmax(1), transition=self.transition)
