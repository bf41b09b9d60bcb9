"""Sparse over-parameterisation (Liu et al., 2022): each label's error is a parameter to learn."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from datamodules.batch import generator
from lightning_modules.method import Batch, Method, MethodOptions, Problem
from lightning_modules.recipes import cifar_recipe, drops

EPSILON = 1e-4
EPOCHS = {"cifar10": 120, "cifar100": 150}
PUBLISHED_BATCH = 128


class SOP(Method):
    class Options(MethodOptions):
        # At a batch of 128. The gradients carry the batch's mean, so the rates scale with its size.
        u_lr: NonNegativeFloat = 10
        v_lr: NonNegativeFloat = 10

    citation = """@inproceedings{liu2022robust,
  title = {Robust Training under Label Noise by Over-parameterization},
  author = {Liu, Sheng and Zhu, Zhihui and Qu, Qing and You, Chong},
  booktitle = {ICML},
  year = {2022}
}"""

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        if problem.data not in EPOCHS:
            return cls.rates(problem)
        epochs = EPOCHS[problem.data]
        recipe = cifar_recipe(problem, "cifar_resnet34", epochs, decay=5e-4)
        return cls.rates(problem) | recipe | drops(problem, (40, 80), epochs)

    @staticmethod
    def rates(problem: Problem) -> dict[str, Any]:
        few = problem.nearest_cifar == "cifar10"
        u_lr, v_lr = (10, 10) if few else (0.1, 100) if problem.asymmetric else (1, 10)
        return {"method.u_lr": u_lr, "method.v_lr": v_lr}

    def setup(self, stage: str) -> None:
        # They start near zero, since at exactly zero their gradients would stay zero.
        start = generator(self.seed, 0, "u and v").normal(
            0, 1e-8, (self.num_samples, 1 + self.num_classes)
        )
        u, v = torch.from_numpy(start).float().split([1, self.num_classes], dim=1)
        self.u, self.v = nn.Parameter(u.contiguous()), nn.Parameter(v.contiguous())

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        scale = self.data.batch_size / PUBLISHED_BATCH
        groups = [
            {"params": [self.u], "lr": scale * self.options.u_lr, "scheduled": False},
            {"params": [self.v], "lr": scale * self.options.v_lr, "scheduled": False},
        ]
        network = self.optimisation.create(self.network.parameters())
        return [network, torch.optim.SGD(groups, fused=True)]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.terms(self.network(batch.images), batch)[0]

    def terms(self, logits: Tensor, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        """The loss, and the predictions with the learnt error added."""
        p, y = logits.softmax(1), self.one_hot(batch.labels)
        u = self.u.index_select(0, batch.indices).square().clamp_max(1) * y
        v = self.v.index_select(0, batch.indices).square().clamp_max(1) * (1 - y)
        z = (p + u - v.detach()).clamp_min(EPSILON)
        z = (z / z.sum(1, keepdim=True)).clamp(EPSILON, 1)
        ce = -(y * z.log()).sum(1).mean()
        mse = (self.one_hot(p.argmax(1)) + u - v - y).square().sum(1).mean()
        return {"loss": ce + mse, "loss_ce": ce, "loss_mse": mse}, z
