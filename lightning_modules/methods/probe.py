"""Probe: a linear head on a frozen network, trained on the labels that an estimator believes.

The estimator is told nothing about the noise; docs/probe.md has its design.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batch import generator
from lightning_modules.distributed import from_first
from lightning_modules.folds import stratified_group_folds
from lightning_modules.judging.judge import Judge, Judgement
from lightning_modules.judging.kernel_ridge import standardisation
from lightning_modules.judging.noise_model import CANDIDATES
from lightning_modules.losses import sharpen
from lightning_modules.method import Batch, Method, Pass, Problem, Verdict

FOLDS = 10
FEWEST_STEPS = 30  # in an epoch, for which a small set is repeated
FEWEST_EXAMPLES = 4  # of its class in the other folds, for a label to be judged
# Features are scaled to this length, and biases by this gain, so that one rate suits any network.
LENGTH, BIAS_GAIN = 30, 7


class FittedJudge(NamedTuple):
    """A sample that is related to a training row is judged by the model that never saw that row."""

    judge: Judge
    folds: Tensor  # of the training rows

    def folds_of(self, related: Tensor) -> Tensor:
        return self.folds[related].where(related >= 0, -1)

    def verdict(self, features: Tensor, labels: Tensor, related: Tensor) -> Verdict:
        judgement = self.judge(features, labels, self.folds_of(related))
        return Verdict(judgement.beliefs[None, :, 0], judgement.suggested)

    def predict(self, features: Tensor, related: Tensor) -> Tensor:
        return self.judge.probabilities(features, self.folds_of(related))


class Probe(Method):
    frozen = reviews_before_training = True
    citation = """@article{oquab2024dinov2,
  title = {{DINOv2}: Learning Robust Visual Features without Supervision},
  author = {Oquab, Maxime and Darcet, Timoth{\\'e}e and Moutakanni, Th{\\'e}o and others},
  journal = {Transactions on Machine Learning Research},
  year = {2024}
}"""
    centre: Tensor
    basis: Tensor
    sample_weights: Tensor
    judged: Tensor
    candidates: Tensor
    beliefs: Tensor
    predicted: Tensor
    transition: Tensor

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        return {
            "data.batch_size": 512,
            "data.validation": 0,
            "trainer.max_epochs": 8,
            "optimizer.name": "adam",
            "optimizer.lr": 0.003,
            "optimizer.weight_decay": 0,
            "optimizer.schedule": "cosine",
            "optimizer.restart_epochs": 1,
            "optimizer.warmup": 0,
        }

    def setup(self, stage: str) -> None:
        data, classes, features = self.data, self.num_classes, self.data.features
        labels, rows = data.given_labels, np.arange(self.num_samples)
        folds = stratified_group_folds(data.groups, labels, FOLDS, generator(self.seed, 0, "folds"))
        # Copies under one label are one unit, which has one verdict and one weight.
        pictures = rows if data.copies is None else data.copies
        _, firsts, units, sizes = np.unique_all(pictures * classes + labels)
        self.folds, self.firsts, self.units = folds, firsts, units
        by_fold = np.bincount((folds * classes + labels)[firsts], minlength=FOLDS * classes)
        elsewhere = by_fold.reshape(FOLDS, classes).sum(0) - by_fold.reshape(FOLDS, classes)
        centre, scale = (part.cpu() for part in standardisation(features))
        # Adam takes equal steps in every coordinate, which overfits features that few samples
        # have. A random rotation spreads each feature over all coordinates.
        rotation = np.linalg.qr(generator(0, 0, "basis").normal(size=(len(centre),) * 2)).Q
        width = min(CANDIDATES, classes)
        state = {
            "centre": centre,
            "basis": scale[:, None] * torch.tensor(rotation).float() * LENGTH / len(centre) ** 0.5,
            "sample_weights": torch.from_numpy(len(rows) / len(sizes) / sizes[units]).float(),
            "judged": torch.from_numpy(elsewhere[folds, labels] >= FEWEST_EXAMPLES),
            "candidates": torch.from_numpy(labels)[:, None].repeat(1, width),
            "beliefs": torch.eye(1, width).repeat(len(rows), 1),
            "predicted": torch.tensor(labels),
            "transition": torch.eye(classes),
        }
        for name, tensor in state.items():
            self.register_buffer(name, tensor)
        self.weight = nn.Parameter(torch.zeros(classes, len(centre)))
        self.bias = nn.Parameter(torch.zeros(classes))
        self.findings: dict[str, Any] = {}  # the verdict's fields that are no tensors
        self.fitted: FittedJudge | None = None

    def unit_features(self) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The mean features of each unit, its first row, and each row's unit."""
        features, rows = self.data.features.cpu(), np.arange(self.num_samples)
        if len(self.firsts) == len(rows):
            return features, rows, rows
        units = torch.from_numpy(self.units)
        sums = torch.zeros(len(self.firsts), features.shape[1]).index_add_(0, units, features)
        return sums.div_(units.bincount()[:, None]), self.firsts, self.units

    @torch.no_grad()
    def review(self, epoch: int) -> None:
        if not self.judged.any():
            return
        if epoch == 0:
            self.judge_labels()
        self.log("estimated_noise_rate", 1 - self.beliefs[self.judged, 0].mean().item())

    def judge_labels(self) -> None:
        """On the CPU, so that the verdict does not depend on the device."""
        features, firsts, units = self.unit_features()
        labels, folds = torch.from_numpy(self.data.given_labels), torch.from_numpy(self.folds)
        draws = generator(self.seed, 0, "judge")
        judge = Judge(features, labels[firsts], folds[firsts], self.num_classes, draws)
        candidates, beliefs, predicted = (
            from_first(part[units].to(self.device)) for part in judge.judgement
        )
        self.candidates.copy_(candidates)
        self.beliefs.copy_(beliefs.where(self.judged[:, None], self.beliefs))
        self.predicted.copy_(predicted)
        self.transition.copy_(from_first(judge.noise.transition.to(self.device)))
        self.findings = {
            "interval": judge.interval,
            "caution": judge.caution(),
            "inseparable": judge.inseparable_classes(),
        }
        self.fitted = FittedJudge(judge, folds)

    def configure_optimizers(self) -> Any:
        return self.optimisation.create([self.weight, self.bias])

    def passes(self, epoch: int) -> list[Pass]:
        repeats = math.ceil(FEWEST_STEPS * self.data.batch_size / self.num_samples)
        return [Pass(labelled=np.tile(np.arange(self.num_samples), repeats))]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        rows, inputs = batch.indices, batch.images.flatten(1) - self.centre
        logits = torch.linalg.multi_dot([inputs, self.basis, self.weight.T]) + BIAS_GAIN * self.bias
        likelihoods = logits.log_softmax(1).gather(1, self.candidates[rows])
        losses = -(likelihoods * sharpen(self.beliefs[rows], 0.5)).sum(1)
        return {"loss": (losses * self.sample_weights[rows]).mean()}

    @torch.no_grad()
    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if batch_idx + 1 == self.trainer.num_training_batches:
            weight = self.weight @ self.basis.T
            head: Any = self.network
            head.load_unscaled(weight, BIAS_GAIN * self.bias - weight @ self.centre)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["findings"] = self.findings

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.findings = checkpoint["findings"]

    def verdict(self) -> Verdict:
        return Verdict(
            self.beliefs[:, 0].where(self.judged, torch.nan)[None],
            Judgement(self.candidates, self.beliefs, self.predicted).suggested,
            transition=self.transition,
            predicted=self.predicted if self.findings else None,
            judge=self.fitted.verdict if self.fitted else None,
            predict=self.fitted.predict if self.fitted else None,
            **self.findings,
        )
