"""Probe: a linear head on a frozen network, which takes turns with an estimate of the noise.

Five heads learn at once, each without one fold, so that no label is judged by a head that saw it.
Their mean is the model. It is told nothing about the noise; docs/probe.md has the design.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batch import generator
from lightning_modules.distributed import from_first
from lightning_modules.folds import stratified_group_folds
from lightning_modules.losses import sharpen
from lightning_modules.method import Batch, Method, Pass, Problem, Verdict
from lightning_modules.noise_estimate import AT_CHANCE, CANDIDATES, estimate_from
from lightning_modules.posterior import TINY, posterior

FOLDS = 5
FEWEST_STEPS = 30  # in an epoch, for which a small set is repeated
FEWEST_EXAMPLES = 4  # of its class in the other folds, for a label to be judged
BLOCK = 4096
# Features are scaled to this length, and biases by this gain, so that one rate suits any network.
LENGTH, BIAS_GAIN = 30, 7


class Probe(Method):
    frozen = True
    citation = """@article{oquab2024dinov2,
  title = {{DINOv2}: Learning Robust Visual Features without Supervision},
  author = {Oquab, Maxime and Darcet, Timoth{\\'e}e and Moutakanni, Th{\\'e}o and others},
  journal = {Transactions on Machine Learning Research},
  year = {2024}
}"""
    centre: Tensor
    basis: Tensor
    folds: Tensor
    units: Tensor  # Copies under one label are one unit, which has one verdict and one weight.
    sample_weights: Tensor
    judged: Tensor
    candidates: Tensor
    beliefs: Tensor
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
            # The learning rate reaches zero before each estimate of the noise.
            "optimizer.schedule": "cosine",
            "optimizer.restart_epochs": 1,
            "optimizer.warmup": 0,
        }

    def setup(self, stage: str) -> None:
        data, classes, features = self.data, self.num_classes, self.data.features
        labels, rows = data.given_labels, np.arange(self.num_samples)
        folds = stratified_group_folds(data.groups, labels, FOLDS, generator(self.seed, 0, "folds"))
        pictures = rows if data.copies is None else data.copies
        _, firsts, units, sizes = np.unique_all(pictures * classes + labels)
        by_fold = np.bincount((folds * classes + labels)[firsts], minlength=FOLDS * classes)
        elsewhere = by_fold.reshape(FOLDS, classes).sum(0) - by_fold.reshape(FOLDS, classes)
        variance, centre = torch.var_mean(features, 0, correction=0)
        # Adam takes equal steps in every coordinate, which overfits features that few samples
        # have. A random rotation spreads each feature over all coordinates.
        rotation = np.linalg.qr(generator(0, 0, "basis").normal(size=(len(centre),) * 2)).Q
        spread = max(TINY, float(variance.sum()) ** 0.5)
        width = min(CANDIDATES, classes)
        state = {
            "centre": centre.cpu(),
            "basis": torch.tensor(rotation).float() * LENGTH / spread,
            "folds": torch.from_numpy(folds),
            "units": torch.from_numpy(units),
            "sample_weights": torch.from_numpy(len(rows) / len(sizes) / sizes[units]).float(),
            "judged": torch.from_numpy(elsewhere[folds, labels] >= FEWEST_EXAMPLES),
            "candidates": torch.from_numpy(labels)[:, None].repeat(1, width),
            "beliefs": torch.eye(1, width).repeat(len(rows), 1),
            "transition": torch.eye(classes),
        }
        for name, tensor in state.items():
            self.register_buffer(name, tensor)
        self.weight = nn.Parameter(torch.zeros(FOLDS, classes, len(centre)))
        self.bias = nn.Parameter(torch.zeros(FOLDS, classes))
        self.interval: tuple[float, float] | None = None
        self.caution: str | None = None

    def scaled_bias(self) -> Tensor:
        return BIAS_GAIN * self.bias

    def configure_optimizers(self) -> Any:
        return self.optimisation.create([self.weight, self.bias])

    def passes(self, epoch: int) -> list[Pass]:
        repeats = math.ceil(FEWEST_STEPS * self.data.batch_size / self.num_samples)
        return [Pass(labelled=np.tile(np.arange(self.num_samples), repeats))]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        rows, inputs = batch.indices, batch.images.flatten(1) - self.centre
        factors = inputs, self.basis, self.weight.flatten(0, 1).T
        logits = torch.linalg.multi_dot(factors) + self.scaled_bias().flatten()
        classes = self.candidates[rows, None].expand(-1, FOLDS, -1)
        likelihoods = logits.unflatten(1, (FOLDS, -1)).log_softmax(2).gather(2, classes)
        losses = -(likelihoods * sharpen(self.beliefs[rows], 0.5)[:, None]).sum(2)
        seen = self.folds[rows, None] != torch.arange(FOLDS, device=rows.device)
        return {
            "loss": (losses * seen * self.sample_weights[rows, None]).mean() * FOLDS / (FOLDS - 1)
        }

    @torch.no_grad()
    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if batch_idx + 1 == self.trainer.num_training_batches:
            weight = self.weight.mean(0) @ self.basis.T
            head: Any = self.network
            head.load_unscaled(weight, self.scaled_bias().mean(0) - weight @ self.centre)

    def logits(self, features: Tensor, folds: Tensor) -> Tensor:
        """By the head that left out each row's fold, or by the mean head where the fold is -1."""
        inputs = (features - self.centre) @ self.basis
        heads = [
            (self.weight.mean(0), self.scaled_bias().mean(0)),
            *zip(self.weight, self.scaled_bias(), strict=True),
        ]
        logits = inputs.new_empty(len(inputs), self.num_classes)
        for fold, (weight, bias) in enumerate(heads, start=-1):
            logits[folds == fold] = inputs[folds == fold] @ weight.T + bias
        return logits

    def held_out_logits(self, rows: Tensor) -> Iterator[Tensor]:
        """Copies share the mean of their features, weighted towards the most confident copy."""
        features, shared = self.data.features, self.units.bincount()[self.units] > 1
        numbers, places = self.units[shared].unique(return_inverse=True)
        sums = features.new_zeros(len(numbers), features.shape[1] + 1)
        for block, unit in zip(
            shared.nonzero()[:, 0].split(BLOCK), places.split(BLOCK), strict=True
        ):
            confidence = self.logits(features[block], self.folds[block]).softmax(1).amax(1, True)
            share = (confidence**10).clamp_min(TINY)
            sums.index_add_(0, unit, share * nn.functional.pad(features[block], (0, 1), value=1))
        means = sums[:, :-1] / sums[:, -1:]
        for block in rows.split(BLOCK):
            inputs, copied = features[block], shared[block]
            inputs[copied] = means[torch.searchsorted(numbers, self.units[block][copied])]
            yield self.logits(inputs, self.folds[block])

    @torch.no_grad()
    def review(self, epoch: int) -> None:
        if not len(judged := self.judged.nonzero()[:, 0]):
            return
        units = self.units[judged].cpu().numpy()
        _, firsts, places = map(
            torch.from_numpy, np.unique(units, return_index=True, return_inverse=True)
        )
        rows, places = judged[firsts.to(self.device)], places.to(self.device)
        noise = estimate_from(self.held_out_logits(rows), self.data.labels[rows], self.num_classes)
        self.candidates[judged] = from_first(noise.candidates)[places]
        self.beliefs[judged] = from_first(noise.beliefs)[places]
        self.transition.copy_(from_first(noise.transition))
        # If the features predict nothing, later rounds only fit each other's verdicts, so the
        # first round's warning stays.
        if self.caution != AT_CHANCE:
            self.interval, self.caution = noise.interval, noise.caution
        self.log("estimated_noise_rate", 1 - self.beliefs[rows, 0].mean().item())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["estimate"] = self.interval, self.caution

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.interval, self.caution = checkpoint["estimate"]

    @torch.no_grad()
    def judge(self, features: Tensor, labels: Tensor, related: Tensor) -> tuple[Tensor, Tensor]:
        """A sample that is related to a training row is judged by the head that never saw that."""
        logits = self.logits(features, self.folds[related].where(related >= 0, -1))
        return posterior(logits.softmax(1), labels, self.transition), logits

    def verdict(self) -> Verdict | None:
        if not self.finished_epochs:
            return None
        return Verdict(
            self.beliefs[:, 0].where(self.judged, torch.nan)[None],
            self.candidates.gather(1, self.beliefs.argmax(1, keepdim=True))[:, 0],
            transition=self.transition,
            interval=self.interval,
            caution=self.caution,
            judge=self.judge,
        )
