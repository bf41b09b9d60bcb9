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
from lightning_modules.losses import sharpen
from lightning_modules.method import Batch, Method, Pass, Problem, Verdict
from lightning_modules.noise_estimate import AT_CHANCE, CANDIDATES, estimate_from
from lightning_modules.posterior import TINY

BACKBONE, PATCH = "vit_small_patch14_dinov2.lvd142m", 14
# The side that the backbone sees. Photos get the larger one, unless there are many of them.
SIDE, PHOTO_SIDE, MANY_PHOTOS = 140, 182, 5000
FOLDS = 5
FEWEST_STEPS = 30  # in an epoch, for which a small set is repeated
FEWEST_EXAMPLES = 4  # of its class in the other folds, for a label to be judged
BLOCK = 4096
# Features are scaled to this length, and offsets multiplied, so that one rate suits any network.
LENGTH, OFFSET_GAIN = 30, 7


def dealt(groups: np.ndarray, labels: np.ndarray, draws: np.random.Generator) -> np.ndarray:
    """A fold for each sample. Whole groups are dealt out class by class, like cards."""
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    order = draws.permutation(len(firsts))
    return order[labels[firsts][order].argsort(kind="stable")].argsort()[numbers] % FOLDS


def input_size(problem: Problem) -> int | None:
    size = problem.size or 0
    if not problem.pretrained:
        return None
    if size < SIDE or (size == PHOTO_SIDE and problem.samples > MANY_PHOTOS):
        return SIDE
    return size - size % PATCH if f"patch{PATCH}" in problem.network and size % PATCH else None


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
    weights: Tensor
    judged: Tensor
    candidates: Tensor
    beliefs: Tensor
    transition: Tensor

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        return {
            "model.name": BACKBONE,
            "model.input_size": input_size(problem),
            "model.interpolation": "bicubic",
            "data.size": problem.size
            and (PHOTO_SIDE if f"patch{PATCH}" in problem.network else 224),
            "data.batch_size": 512,
            "data.validation": 0,
            "trainer.max_epochs": 8,
            "optimizer.name": "adam",
            "optimizer.lr": 0.003,
            "optimizer.weight_decay": 0,
            # Each estimate reads heads that have come to rest.
            "optimizer.schedule": "cosine",
            "optimizer.restart_epochs": 1,
            "optimizer.warmup": 0,
        }

    def setup(self, stage: str) -> None:
        data, classes, features = self.data, self.num_classes, self.data.features
        labels, rows = data.given_labels, np.arange(self.num_samples)
        folds = dealt(
            rows if data.groups is None else data.groups, labels, generator(self.seed, 0, "folds")
        )
        pictures = rows if data.copies is None else data.copies
        _, firsts, units, sizes = np.unique_all(pictures * classes + labels)
        by_fold = np.bincount((folds * classes + labels)[firsts], minlength=FOLDS * classes)
        elsewhere = by_fold.reshape(FOLDS, classes).sum(0) - by_fold.reshape(FOLDS, classes)
        variance, centre = torch.var_mean(features, 0, correction=0)
        # Adam moves every coordinate alike, and would seize on features that few samples have.
        turn = np.linalg.qr(generator(0, 0, "basis").normal(size=(len(centre),) * 2)).Q
        width = min(CANDIDATES, classes)
        state = {
            "centre": centre.cpu(),
            "basis": torch.tensor(turn).float() * LENGTH / max(TINY, float(variance.sum()) ** 0.5),
            "folds": torch.from_numpy(folds),
            "units": torch.from_numpy(units),
            "weights": torch.from_numpy(len(rows) / len(sizes) / sizes[units]).float(),
            "judged": torch.from_numpy(elsewhere[folds, labels] >= FEWEST_EXAMPLES),
            "candidates": torch.from_numpy(labels)[:, None].repeat(1, width),
            "beliefs": torch.eye(1, width).repeat(len(rows), 1),
            "transition": torch.eye(classes),
        }
        for name, tensor in state.items():
            self.register_buffer(name, tensor)
        self.slopes = nn.Parameter(torch.zeros(FOLDS, classes, len(centre)))
        self.offsets = nn.Parameter(torch.zeros(FOLDS, classes))
        self.interval: tuple[float, float] | None = None
        self.caution: str | None = None

    def biases(self) -> Tensor:
        return OFFSET_GAIN * self.offsets

    def configure_optimizers(self) -> Any:
        return self.optimisation.create([self.slopes, self.offsets])

    def passes(self, epoch: int) -> list[Pass]:
        repeats = math.ceil(FEWEST_STEPS * self.data.batch_size / self.num_samples)
        return [Pass(labelled=np.tile(np.arange(self.num_samples), repeats))]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        rows, inputs = batch.indices, batch.images.flatten(1) - self.centre
        factors = inputs, self.basis, self.slopes.flatten(0, 1).T
        logits = torch.linalg.multi_dot(factors) + self.biases().flatten()
        classes = self.candidates[rows, None].expand(-1, FOLDS, -1)
        likelihoods = logits.unflatten(1, (FOLDS, -1)).log_softmax(2).gather(2, classes)
        losses = -(likelihoods * sharpen(self.beliefs[rows], 0.5)[:, None]).sum(2)
        seen = self.folds[rows, None] != torch.arange(FOLDS, device=rows.device)
        return {"loss": (losses * seen * self.weights[rows, None]).mean() * FOLDS / (FOLDS - 1)}

    @torch.no_grad()
    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if batch_idx + 1 == self.trainer.num_training_batches:
            weight = self.slopes.mean(0) @ self.basis.T
            head: Any = self.network
            head.load_unscaled(weight, self.biases().mean(0) - weight @ self.centre)

    def logits(self, features: Tensor, folds: Tensor) -> Tensor:
        """By the head that left out each row's fold, or by the mean head where the fold is -1."""
        inputs = (features - self.centre) @ self.basis
        heads = [
            (self.slopes.mean(0), self.biases().mean(0)),
            *zip(self.slopes, self.biases(), strict=True),
        ]
        logits = inputs.new_empty(len(inputs), self.num_classes)
        for fold, (slopes, offsets) in enumerate(heads, start=-1):
            logits[folds == fold] = inputs[folds == fold] @ slopes.T + offsets
        return logits

    def held_out_logits(self, rows: Tensor) -> Iterator[Tensor]:
        """Copies pool their features, and a clear one counts for more than a turned or cut one."""
        features, shared = self.data.features, self.units.bincount()[self.units] > 1
        numbers, places = self.units[shared].unique(return_inverse=True)
        sums = features.new_zeros(len(numbers), features.shape[1] + 1)
        for block, own in zip(
            shared.nonzero()[:, 0].split(BLOCK), places.split(BLOCK), strict=True
        ):
            sureness = self.logits(features[block], self.folds[block]).softmax(1).amax(1, True)
            clear = (sureness**10).clamp_min(TINY)
            sums.index_add_(0, own, clear * nn.functional.pad(features[block], (0, 1), value=1))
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
        # Through each other's verdicts, later rounds can fit labels that mean nothing.
        if self.caution != AT_CHANCE:
            self.interval, self.caution = noise.interval, noise.caution
        self.log("estimated_noise_rate", 1 - self.beliefs[rows, 0].mean().item())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["estimate"] = self.interval, self.caution

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.interval, self.caution = checkpoint["estimate"]

    def verdict(self) -> Verdict | None:
        if not self.finished_epochs:
            return None
        return Verdict(
            self.beliefs[:, 0].where(self.judged, torch.nan)[None],
            self.candidates.gather(1, self.beliefs.argmax(1, keepdim=True))[:, 0],
            transition=self.transition,
            interval=self.interval,
            caution=self.caution,
        )
