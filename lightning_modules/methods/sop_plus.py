"""SOP+ (Liu et al., 2022): SOP with a consistency loss on a strong view, and class balance."""

from typing import Any

from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import kl_div

from lightning_modules.method import Batch, Pass, Problem
from lightning_modules.methods.sop import SOP
from lightning_modules.options import Entry
from lightning_modules.recipes import cifar_recipe, cosine

WEIGHT_DECAY = {"cifar10": 5e-4, "cifar100": 1e-3}


class SOPPlus(SOP):
    """Both views have the data's normalisation. The authors give the strong one CIFAR-10's."""

    class Options(SOP.Options):
        consistency: NonNegativeFloat = 0.9
        balance: NonNegativeFloat = 0.1
        strong_augment: list[Entry] = Field([])

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        strong = ["autoaugment", *problem.crop_and_flip, "cutout"]
        chosen = cls.rates(problem) | {
            "augment": problem.crop_and_flip,
            "method.strong_augment": strong,
        }
        if problem.data not in WEIGHT_DECAY:
            return chosen
        recipe = cifar_recipe(problem, "preact_resnet18", 300, WEIGHT_DECAY[problem.data])
        return chosen | recipe | cosine(min_lr=0.0002)

    def passes(self, epoch: int) -> list[Pass]:
        return [Pass(views=("train", "strong"))]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        # In one pass, so that BatchNorm sees both views together.
        weak, strong = self.network(batch.views.flatten(0, 1)).chunk(2)
        terms, z = self.terms(weak, batch)
        target = weak.detach().log_softmax(1)
        consistency = kl_div(strong.log_softmax(1), target, reduction="batchmean", log_target=True)
        balance = -z.mean(0).log().mean()
        loss = (
            terms["loss"] + self.options.consistency * consistency + self.options.balance * balance
        )
        return terms | {"loss": loss, "loss_consistency": consistency, "loss_balance": balance}
