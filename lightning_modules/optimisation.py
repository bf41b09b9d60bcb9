"""Optimisers, and the schedules of their learning rates."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer

from lightning_modules.step.update import is_capturable

COSINE_WARMUP = 0.03


@dataclass(frozen=True)
class Optimisation:
    """docs/configuration.md describes each field, as a key under `optimizer`."""

    lr: float = 0.02
    momentum: float = 0.9
    weight_decay: float = 5e-4
    nesterov: bool = False
    schedule: str = "step"
    drop_epoch: int | Sequence[int] | None = None
    name: str = "sgd"
    drop_factor: float = 10
    warmup: float = COSINE_WARMUP
    min_lr: float = 0
    restart_epochs: int | None = None
    clip_norm: float | None = None
    final_momentum: float | None = None

    def drops(self, epochs: int) -> Sequence[int]:
        drop = math.ceil(epochs / 2) if self.drop_epoch is None else self.drop_epoch
        return [drop] if isinstance(drop, int) else drop

    def rate(self, progress: float, epochs: int, initial: float | None = None) -> float:
        """The rate after `progress` of `epochs` epochs, of a group that starts from `initial`."""
        lr = self.lr if initial is None else initial
        drops = self.drops(epochs)
        if self.schedule == "step":
            return lr / self.drop_factor ** sum(progress >= epoch for epoch in drops)
        if self.schedule == "linear":
            return lr * min(1, (epochs - math.floor(progress)) / max(1, epochs - drops[0]))
        if self.schedule == "cosine":
            period, floor = self.restart_epochs or epochs, lr * self.min_lr / self.lr
            done = progress / period % 1 if self.restart_epochs else progress / period
            rise = min(1, done / self.warmup) if self.warmup else 1
            decay = max(0, done - self.warmup) / (1 - self.warmup)
            return floor + (lr - floor) * rise * (1 + math.cos(math.pi * decay)) / 2
        return lr

    def create(self, parameters: Iterable[Any]) -> Optimizer:
        """`parameters` are tensors or groups of them, as any torch optimiser takes."""
        shared: dict[str, Any] = {"lr": self.lr, "weight_decay": self.weight_decay, "fused": True}
        if self.name != "sgd":
            kind = {"adam": Adam, "adamw": AdamW}[self.name]
            return kind(parameters, betas=(self.momentum, 0.999), **shared)
        optimizer = SGD(parameters, momentum=self.momentum, nesterov=self.nesterov, **shared)
        # The fused kernel needs every weight to have a momentum or none to, and zeros give the
        # usual first step.
        for group in optimizer.param_groups:
            for weight in group["params"] if group["momentum"] else ():
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return optimizer


class LearningRates:
    """Scales each parameter group's own rate by the schedule.

    Groups with `"scheduled": False`, and optimisers in `exempt`, keep the rate that they have.
    """

    def __init__(
        self, optimisation: Optimisation, optimizers: Sequence[Optimizer], exempt: Sequence[Any]
    ) -> None:
        self.optimisation, self.optimizers = optimisation, optimizers
        # These are read now, because loading a checkpoint replaces them with the scheduled rates.
        self.initial = {
            (optimizer, number): float(group["lr"])
            for optimizer in optimizers
            for number, group in enumerate(optimizer.param_groups)
            if optimizer not in exempt and group.get("scheduled", True)
        }
        self.current: dict[tuple[Optimizer, int], float] = {}

    def move_to(self, device: torch.device) -> None:
        """Make the rates tensors that change in place, which a captured update then follows."""
        for optimizer in filter(is_capturable, self.optimizers):
            for group in optimizer.param_groups:
                group["lr"] = torch.full((), float(group["lr"]), device=device)
                if "capturable" in group:
                    group["capturable"] = device.type == "cuda"

    def advance(self, progress: float, epochs: int) -> None:
        final = self.optimisation.final_momentum
        late = final is not None and progress >= self.optimisation.drops(epochs)[0]
        for (optimizer, number), initial in self.initial.items():
            group, rate = (
                optimizer.param_groups[number],
                self.optimisation.rate(progress, epochs, initial),
            )
            if late and "betas" in group:
                group["betas"] = final, group["betas"][1]
            elif late and group.get("momentum"):
                group["momentum"] = final
            if rate != self.current.get((optimizer, number)):
                self.current[optimizer, number] = rate
                if isinstance(group["lr"], torch.Tensor):
                    group["lr"].fill_(rate)
                else:
                    group["lr"] = rate

    @property
    def first(self) -> float:
        """The first group's rate, which is the one logged."""
        optimizer = self.optimizers[0]
        return self.current.get((optimizer, 0)) or float(optimizer.param_groups[0]["lr"])
