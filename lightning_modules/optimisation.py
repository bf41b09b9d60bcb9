"""SGD and its learning-rate schedules."""

import math
from dataclasses import dataclass

import torch
from torch import nn

COSINE_WARMUP = 0.03


@dataclass(frozen=True)
class Optimisation:
    """`step` divides the rate by 10 from `drop_epoch`, which is the midpoint by default."""

    lr: float = 0.02
    momentum: float = 0.9
    weight_decay: float = 5e-4
    nesterov: bool = False
    schedule: str = "step"
    drop_epoch: int | None = None

    def rate(self, progress: float, epochs: int) -> float:
        """The learning rate after `progress` of `epochs` epochs."""
        if self.schedule == "cosine":
            done = progress / epochs
            decay = max(0, done - COSINE_WARMUP) / (1 - COSINE_WARMUP)
            return self.lr * min(1, done / COSINE_WARMUP) * (1 + math.cos(math.pi * decay)) / 2
        drop = math.ceil(epochs / 2) if self.drop_epoch is None else self.drop_epoch
        return self.lr / 10 if self.schedule == "step" and progress >= drop else self.lr

    def create(self, network: nn.Module) -> torch.optim.SGD:
        optimizer = torch.optim.SGD(
            network.parameters(),
            self.lr,
            self.momentum,
            weight_decay=self.weight_decay,
            nesterov=self.nesterov,
            fused=True,
        )
        # Zero momentum gives the usual first step, and makes it no different from later ones.
        for weight in network.parameters():
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return optimizer
