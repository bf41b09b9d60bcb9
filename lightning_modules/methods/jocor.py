"""JoCoR (Wei et al., 2020): two networks learn from the samples on which they do well and agree."""

from typing import Any

from torch import Tensor
from torch.nn.functional import nll_loss

from lightning_modules.method import Batch, Problem
from lightning_modules.methods.coteaching import CoTeaching, mean_of_smallest
from lightning_modules.options import Share

NETWORKS = {"mnist": "mlp", "cifar10": "cnn7", "cifar100": "cnn7"}
AGREEMENT = {"mnist": 0.95, "cifar10": 0.9, "cifar100": 0.85}


class JoCoR(CoTeaching):
    """It is told the noise rate, and keeps Co-teaching's schedules."""

    class Options(CoTeaching.Options):
        # λ. The authors advise tuning it again for another network or normalisation.
        agreement: Share = 0.9

    citation = """@inproceedings{wei2020combating,
  title = {Combating Noisy Labels by Agreement: A Joint Training Method with Co-Regularization},
  author = {Wei, Hongxin and Feng, Lei and Chen, Xiangyu and An, Bo},
  booktitle = {CVPR},
  year = {2020}
}"""

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        chosen, rate = super().presets(problem), problem.noise_rate or 0
        if problem.asymmetric and rate:
            chosen["method.noise_rate"] = rate / 2
        if problem.data in NETWORKS:
            heavy = problem.data == "cifar10" and problem.symmetric and rate >= 0.8
            chosen["model.name"] = NETWORKS[problem.data]
            chosen["method.agreement"] = 0.65 if heavy else AGREEMENT[problem.data]
        return chosen

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        log_a, log_b = (network(batch.images).log_softmax(1) for network in self.networks)
        supervised = nll_loss(log_a + log_b, batch.labels, reduction="none")
        # Both KL divergences at once. The authors' form has a NaN gradient once p underflows.
        divergence = ((log_a.exp() - log_b.exp()) * (log_a - log_b)).sum(1)
        joint = (1 - self.options.agreement) * supervised + self.options.agreement * divergence
        return {"loss": mean_of_smallest(joint, by=joint, count=batch.scalars["kept"])}
