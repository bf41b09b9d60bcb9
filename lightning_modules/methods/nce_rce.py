"""Normalised plus reverse cross-entropy: the active-passive loss of Ma et al., 2020."""

import math
from typing import Any

from pydantic import NegativeFloat, NonNegativeFloat
from torch import Tensor

from lightning_modules.losses import reverse_cross_entropy
from lightning_modules.method import Batch, Method, MethodOptions, Problem
from lightning_modules.recipes import robust_loss_recipe

WEIGHTS = {"mnist": (1, 10), "cifar10": (1, 1), "cifar100": (10, 0.1)}


class NCERCE(Method):
    class Options(MethodOptions):
        alpha: NonNegativeFloat = 1
        beta: NonNegativeFloat = 1
        log_zero: NegativeFloat = math.log(1e-4)  # As in the authors' code.

    mixing_is_optional = True
    citation = """@inproceedings{ma2020normalized,
  title = {Normalized Loss Functions for Deep Learning with Noisy Labels},
  author = {Ma, Xingjun and Huang, Hanxun and Wang, Yisen and Romano, Simone and Erfani, Sarah and
            Bailey, James},
  booktitle = {ICML},
  year = {2020}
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
        log_p = logits.log_softmax(1)
        nce = ((y * log_p).sum(1) / log_p.sum(1)).mean()  # The denominator carries gradient.
        rce = reverse_cross_entropy(logits, y, options.log_zero)
        return {"loss": options.alpha * nce + options.beta * rce, "loss_nce": nce, "loss_rce": rce}
