"""Standard training: cross-entropy on the given labels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_modules.losses import jensen_shannon
from lightning_modules.method import Batch, Method, MethodOptions, Pass, Problem
from lightning_modules.options import SampleCount

JSD_WEIGHT = 12


class Standard(Method):
    """With a `consistency` view, it adds AugMix's loss (Hendrycks et al., 2020)."""

    class Options(MethodOptions):
        # Limits an epoch to a fresh sample that is balanced by given label.
        epoch_samples: SampleCount | None = None

    has_consistency_loss = True
    mixing_is_optional = True

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        return {"method.epoch_samples": 64_000} if problem.data == "clothing1m" else {}

    @classmethod
    def mixing(cls, options: Any) -> dict[str, Any]:
        return {}

    def passes(self, epoch: int) -> list[Pass]:
        samples = self.data.balanced_sample(self.options.epoch_samples, epoch, "epoch")
        views = ("train", *["consistency"] * 2 * self.data.has_view("consistency"))
        return [Pass(labelled=samples, views=views, chained=True)]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        given = self.one_hot(batch.labels)
        images, targets = zip(*(self.mixed(batch, v, given) for v in batch.views), strict=True)
        logits = self.network(torch.cat(images)).unflatten(0, batch.views.shape[:2])
        loss = cross_entropy(logits[0], targets[0])
        if len(images) == 1:
            return {"loss": loss}
        consistency = jensen_shannon(logits)
        return {"loss": loss + JSD_WEIGHT * consistency, "loss_consistency": consistency}
