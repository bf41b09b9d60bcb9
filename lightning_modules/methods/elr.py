"""Early-learning regularisation (Liu et al., 2020): stay close to what was predicted early on."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_modules.method import Batch, Method, MethodOptions, Problem
from lightning_modules.options import Share
from lightning_modules.posterior import normalised
from lightning_modules.recipes import cifar_recipe, cosine, drops


def clamped_softmax(logits: Tensor) -> Tensor:
    return logits.softmax(1).clamp(1e-4, 1 - 1e-4)


def regulariser(p: Tensor, targets: Tensor) -> Tensor:
    """It is negative, and so, usually, is the loss."""
    return (1 - (targets * p).sum(1)).log().mean()


def published_weights(problem: Problem) -> dict[str, Any]:
    many, asymmetric = problem.nearest_cifar == "cifar100", problem.asymmetric
    beta, strength = (0.9, 7) if many else (0.9, 1) if asymmetric else (0.7, 3)
    return {"method.beta": beta, "method.strength": strength}


class ELR(Method):
    """It trains on every image; the authors hold out a tenth, as `data.validation=0.1` does."""

    class Options(MethodOptions):
        beta: Share = 0.7  # The momentum of each sample's target.
        strength: NonNegativeFloat = 3  # λ

    citation = """@inproceedings{liu2020early,
  title = {Early-Learning Regularization Prevents Memorization of Noisy Labels},
  author = {Liu, Sheng and Niles-Weed, Jonathan and Razavian, Narges and Fernandez-Granda, Carlos},
  booktitle = {NeurIPS},
  year = {2020}
}"""
    targets: Tensor

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        steep = {"optimizer.drop_factor": 100}
        if problem.data == "cifar100":
            epochs, schedule = 150, drops(problem, (80, 120), 150) | steep
        elif problem.data == "cifar10" and problem.asymmetric:
            epochs, schedule = 120, drops(problem, (40, 80), 120) | steep
        elif problem.data == "cifar10":
            epochs, schedule = 150, cosine(min_lr=0.001) | {"optimizer.restart_epochs": 10}
        else:
            return published_weights(problem)
        recipe = cifar_recipe(problem, "cifar_resnet34", epochs, decay=1e-3)
        return published_weights(problem) | recipe | schedule

    def setup(self, stage: str) -> None:
        self.register_buffer("targets", torch.zeros(self.num_samples, self.num_classes))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network(batch.images)
        p = clamped_softmax(logits)
        t = self.targets[batch.indices].lerp(normalised(p.detach()), 1 - self.options.beta)
        self.targets[batch.indices] = t
        ce, penalty = cross_entropy(logits, batch.labels), regulariser(p, t)
        return {"loss": ce + self.options.strength * penalty, "loss_ce": ce, "loss_elr": penalty}
