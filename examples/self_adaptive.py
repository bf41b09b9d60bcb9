"""Self-adaptive training (Huang, Zhang and Zhang, 2020), as a method of one's own.

noisylab train --config demo.yaml method.name=self_adaptive.py:SelfAdaptive
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_modules.method import Batch, Method, MethodOptions, Problem


class SelfAdaptive(Method):
    """After a warm-up, each label drifts towards the network's own predictions."""

    class Options(MethodOptions):
        momentum: float = 0.9
        warmup_epochs: int = 60

    @classmethod
    def presets(cls, problem: Problem) -> dict:
        return {"method.warmup_epochs": max(1, problem.epochs // 8)}

    @property
    def warmup_epochs(self) -> int:
        return self.options.warmup_epochs

    def setup(self, stage: str) -> None:
        self.register_buffer("targets", self.one_hot(torch.from_numpy(self.data.given_labels)))

    def scalars(self, batch: Batch) -> dict[str, float]:
        warming_up = self.current_epoch < self.warmup_epochs
        return {"rate": 0 if warming_up else 1 - self.options.momentum}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network(batch.images)
        targets = self.targets[batch.indices].lerp(
            logits.detach().softmax(1), batch.scalars["rate"]
        )
        self.targets[batch.indices] = targets
        weights = targets.amax(1)
        losses = cross_entropy(logits, targets, reduction="none")
        return {"loss": (weights * losses).sum() / weights.sum()}

    def on_train_epoch_end(self) -> None:
        self.log("relabelled", (self.targets.argmax(1) != self.data.labels).float().mean())
