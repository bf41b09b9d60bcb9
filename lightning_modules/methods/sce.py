"""Symmetric cross-entropy (Wang et al., 2019)."""

import math
from typing import Any

from pydantic import NegativeFloat, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_modules.losses import reverse_cross_entropy
from lightning_modules.method import Batch, Method, MethodOptions, Problem
from lightning_modules.recipes import robust_loss_recipe

WEIGHTS = {"mnist": (0.01, 1), "cifar10": (0.1, 1), "cifar100": (6, 0.1)}


class SCE(Method):
    class Options(MethodOptions):
        alpha: NonNegativeFloat = 0.1
        beta: NonNegativeFloat = 1
        log_zero: NegativeFloat = math.log(1e-4)  # As in the authors' code.

    mixing_is_optional = True
    citation = """@inproceedings{wang2019symmetric,
  title = {Symmetric Cross Entropy for Robust Learning with Noisy Labels},
  author = {Wang, Yisen and Ma, Xingjun and Chen, Zaiyi and Luo, Yuan and Yi, Jinfeng and
            Bailey, James},
  booktitle = {ICCV},
  year = {2019}
}"""

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        alpha, beta = WEIGHTS.get(problem.data, WEIGHTS[problem.nearest_cifar])
        return robust_loss_recipe(problem) | {"method.alpha": alpha, "method.beta": beta}

    @classmethod
    def mixing(cls, options: Any) -> dict[str, Any]:
        return {}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        images, y = self.mixed(batch, batch.images, self.one_hot(batch.labels))
        logits, options = self.network(images), self.options
        ce, rce = cross_entropy(logits, y), reverse_cross_entropy(logits, y, options.log_zero)
        return {"loss": options.alpha * ce + options.beta * rce, "loss_ce": ce, "loss_rce": rce}
