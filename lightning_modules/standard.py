"""Standard training: cross-entropy on the given labels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from augment.mixing import MixPlan
from datamodules.batch import Batch, Pass
from lightning_modules.losses import as_probabilities, jensen_shannon, soft_cross_entropy
from lightning_modules.method import Method
from lightning_modules.networks import Classifier

JSD_WEIGHT = 12


def supervised_loss(
    network: nn.Module, views: Tensor, targets: Tensor, mix: MixPlan | None
) -> dict[str, Tensor]:
    """Cross-entropy on the first view, and AugMix's consistency loss if there are more."""
    if mix is None:
        logits = network(views.flatten(0, 1))
    else:
        mixed = [mix.apply(view, targets) for view in views]
        logits, targets = network(torch.cat([images for images, _ in mixed])), mixed[0][1]
    logits = logits.unflatten(0, views.shape[:2])
    loss = soft_cross_entropy(logits[0], targets)
    if len(views) == 1:
        return {"loss": loss}
    consistency = jensen_shannon(logits)
    return {"loss": loss + JSD_WEIGHT * consistency, "loss_consistency": consistency}


class Standard(Method):
    """With `consistency`, two `consistency` views are made from each `train` view.

    `epoch_samples` limits an epoch to a fresh sample that is balanced by given label.
    """

    def __init__(
        self,
        networks: Sequence[Classifier],
        epoch_samples: int | None = None,
        consistency: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(networks, **shared)
        self.epoch_samples = epoch_samples
        self.views = ("train", "consistency", "consistency") if consistency else ("train",)

    def passes(self, epoch: int) -> list[Pass]:
        samples = self.data.balanced_sample(self.epoch_samples, epoch, "epoch")
        return [Pass(labelled=samples, views=self.views, chained=True)]

    def training_step(self, batch: Batch) -> None:
        targets = as_probabilities(batch.labels, self.data.num_classes)
        self.descend(supervised_loss, batch, batch.views, targets, self.plan(batch))
