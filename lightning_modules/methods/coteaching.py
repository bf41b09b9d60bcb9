"""Co-teaching (Han et al., 2018): each network learns from the other's small-loss samples."""

import math
from typing import Any

from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lightning_modules.method import Batch, Method, MethodOptions, Problem
from lightning_modules.options import Share

# The authors' code counts epochs from 1 and stops before the 200th. These count from 0.
EPOCHS = 199
DECAY_FROM = {"mnist": 79, "cifar10": 79, "cifar100": 99}


def mean_of_smallest(values: Tensor, by: Tensor, count: Tensor) -> Tensor:
    """The mean of `values` over the `count` rows that are smallest in `by`.

    It is a mask over ranks, since a top-k of changing size would change the step's shapes.
    """
    return (values * (by.argsort(stable=True).argsort() < count)).sum() / count


class CoTeaching(Method):
    """It is told the noise rate. Both networks see each batch, and they are never ensembled."""

    class Options(MethodOptions):
        noise_rate: Share  # The share of each batch that is left out, once the ramp has ended.
        rampup_epochs: PositiveFloat = 9

    network_count = 2
    noise_rate_option = "noise_rate"
    citation = """@inproceedings{han2018coteaching,
  title = {Co-teaching: Robust Training of Deep Neural Networks with Extremely Noisy Labels},
  author = {Han, Bo and Yao, Quanming and Yu, Xingrui and Niu, Gang and Xu, Miao and Hu, Weihua and
            Tsang, Ivor W. and Sugiyama, Masashi},
  booktitle = {NeurIPS},
  year = {2018}
}"""

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        told = {} if problem.noise_rate is None else {"method.noise_rate": problem.noise_rate}
        if problem.data not in DECAY_FROM:
            return told
        return told | {
            "model.name": "cnn9",
            "data.batch_size": 128,
            "data.mean": [0] * problem.channels,
            "data.std": [1] * problem.channels,
            "trainer.max_epochs": EPOCHS,
            "trainer.limit_train_batches": 401,
            "optimizer.name": "adam",
            "optimizer.lr": 0.001,
            "optimizer.weight_decay": 0,
            "optimizer.schedule": "linear",
            "optimizer.drop_epoch": problem.scaled(DECAY_FROM[problem.data], EPOCHS),
            "optimizer.final_momentum": 0.1,
        }

    @property
    def deployed(self) -> nn.ModuleList:
        return self.networks[:1]

    def scalars(self, batch: Batch) -> dict[str, float]:
        ramp = min((self.current_epoch + 1) / self.options.rampup_epochs, 1)
        # Without the margin, floor((1 − 0.9) × 10) is 0 in floating point.
        kept = math.floor((1 - self.options.noise_rate * ramp) * len(batch.labels) + 1e-9)
        return {"kept": max(1, kept)}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        a, b = (
            cross_entropy(f(batch.images), batch.labels, reduction="none") for f in self.networks
        )
        # The authors' code divides each mean by the count again, which Adam all but cancels.
        loss_a = mean_of_smallest(a, by=b, count=batch.scalars["kept"])
        loss_b = mean_of_smallest(b, by=a, count=batch.scalars["kept"])
        return {"loss": loss_a + loss_b, "loss_a": loss_a, "loss_b": loss_b}
