"""ELR+ (Liu et al., 2020): ELR with two networks, averaged weights and Mixup."""

import copy
import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import get_ema_multi_avg_fn

from lightning_modules.method import Batch, Method, Pass, Problem
from lightning_modules.methods.elr import ELR, clamped_softmax, published_weights, regulariser
from lightning_modules.options import Share
from lightning_modules.posterior import normalised
from lightning_modules.recipes import cifar_recipe, drops

SCHEDULES = {"cifar10": (150, 200), "cifar100": (200, 250)}  # the drop in the rate, and the length


class ELRPlus(Method):
    """Each network's targets come from the averaged copy of the other.

    Both meet the same labels. The authors' code draws the noise anew for each network, which gives
    the pair more to go on, so expect lower scores than theirs at high noise.
    """

    class Options(ELR.Options):
        gamma: Share = 0.997  # The momentum of the averaged weights.
        rampup_steps: PositiveInt = 40_000
        # Weights the labels by the targets, and ramps λ up, as the authors do on CIFAR-100.
        refine_labels: bool = False

    network_count = 2
    required_mixer = "mixup"
    citation = ELR.citation
    targets: Tensor

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        chosen = published_weights(problem) | {"method.refine_labels": problem.data == "cifar100"}
        if problem.data not in SCHEDULES:
            return chosen
        drop, epochs = SCHEDULES[problem.data]
        recipe = cifar_recipe(problem, "preact_resnet18", epochs, decay=5e-4)
        return chosen | recipe | drops(problem, (drop,), epochs)

    @classmethod
    def mixing(cls, options: Any) -> dict[str, Any]:
        return {"probability": 1.0, "dominant": True}

    def setup(self, stage: str) -> None:
        self.averages = copy.deepcopy(self.networks).requires_grad_(False)
        self.register_buffer("targets", torch.zeros(2, self.num_samples, self.num_classes))

    def passes(self, epoch: int) -> list[Pass]:
        return [Pass(network=0), Pass(network=1)]

    def on_pass_start(self, network: int) -> None:
        self.active_targets = self.targets[network]
        # The tuple keeps it from being registered a second time. It runs in train mode.
        self.peer_average = (self.averages[1 - network],)

    def ramp(self, batch: Batch, ahead: int = 0) -> float:
        """The authors' sigmoid ramp, at this network's step count, which starts from 1."""
        steps = self.current_epoch * self.trainer.num_training_batches // 2 + batch.step + 1 + ahead
        return math.exp(-5 * (1 - min(steps / self.options.rampup_steps, 1)) ** 2)

    def scalars(self, batch: Batch) -> dict[str, float]:
        ramp = self.ramp(batch) if self.options.refine_labels else 1
        return {"strength": self.options.strength * ramp}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            g = self.peer_average[0](batch.images).softmax(1)
        t = self.active_targets[batch.indices].lerp(g, 1 - self.options.beta)
        self.active_targets[batch.indices] = t
        images, both = self.mixed(
            batch, batch.images, torch.cat([self.one_hot(batch.labels), t], 1)
        )
        y, q = both.chunk(2, dim=1)
        if self.options.refine_labels:
            y = normalised(y * q)
        logits = self.network(images)
        ce, penalty = cross_entropy(logits, y), regulariser(clamped_softmax(logits), q)
        return {
            "loss": ce + batch.scalars["strength"] * penalty,
            "loss_ce": ce,
            "loss_elr": penalty,
        }

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        average, live = (
            list(pair[batch.network].parameters()) for pair in (self.averages, self.networks)
        )
        get_ema_multi_avg_fn(self.options.gamma * self.ramp(batch, ahead=1))(average, live, None)
