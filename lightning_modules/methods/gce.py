"""Generalised cross-entropy (Zhang and Sabuncu, 2018), without its truncated form."""

from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from lightning_modules.method import Batch, Method, MethodOptions, Problem
from lightning_modules.recipes import robust_loss_recipe


class GCE(Method):
    class Options(MethodOptions):
        # Towards 0 the loss is cross-entropy, and at 1 it is the mean absolute error.
        q: Annotated[float, Field(gt=0, le=1)] = 0.7

    mixing_is_optional = True
    citation = """@inproceedings{zhang2018generalized,
  title = {Generalized Cross Entropy Loss for Training Deep Neural Networks with Noisy Labels},
  author = {Zhang, Zhilu and Sabuncu, Mert R.},
  booktitle = {NeurIPS},
  year = {2018}
}"""

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        return robust_loss_recipe(problem)

    @classmethod
    def mixing(cls, options: Any) -> dict[str, Any]:
        return {}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        images, y = self.mixed(batch, batch.images, self.one_hot(batch.labels))
        q = self.options.q
        # p ** q has no finite gradient at p = 0, and this form does.
        powered = (q * self.network(images).log_softmax(1)).exp()
        return {"loss": (y * (1 - powered) / q).sum(1).mean()}
