"""The base of every method. docs/your-own-method.md shows how to write one."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor, nn

from augment.mixing import MixPlan
from datamodules.batch import Batch, Pass, TrainingData
from lightning_modules.distributed import summed
from lightning_modules.loop import Loop
from lightning_modules.losses import as_probabilities
from lightning_modules.networks import Classifier
from lightning_modules.optimisation import Optimisation
from lightning_modules.options import MethodOptions, Problem

__all__ = ["Batch", "Method", "MethodOptions", "Pass", "Problem", "Verdict"]


class Predictions(NamedTuple):
    rows: Tensor  # the samples that were asked for and could be read, in ascending order
    logits: Tensor  # (network, row, class)


class Verdict(NamedTuple):
    """What a method makes of each training label."""

    clean_probability: Tensor  # (judge, sample); NaN where that judge did not look
    suggested: Tensor
    threshold: float = 0.5
    transition: Tensor | None = None  # estimated: (true class, given label)
    interval: tuple[float, float] | None = None  # of the estimated share of wrong labels
    caution: str | None = None  # why that estimate cannot be trusted
    # Judges samples outside the training set: (features, labels, related_rows) gives the posterior
    # over the true class, and the logits. `related_rows[i]` is a training row of which sample i is
    # a copy or a group-mate, or -1.
    judge: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]] | None = None


class Method(LightningModule):
    """A way to learn from a `NoisyDataModule`. A subclass gives `loss`, and the rest is optional.

    State belongs in buffers and parameters, which are checkpointed and shared between processes.
    """

    class Options(MethodOptions):
        pass

    options: Any
    network_count: ClassVar[int] = 1
    citation: ClassVar[str] = ""  # BibTeX, which reports collect
    # Whether the loss has a term for the two `consistency` views that AugMix's `jsd` asks for.
    has_consistency_loss: ClassVar[bool] = False
    # The mixer that joins `augment` if it names none.
    required_mixer: ClassVar[str | None] = None
    # Whether it needs `model.frozen=true`, and so trains only on cached features.
    frozen: ClassVar[bool] = False
    # The option through which it is told the noise rate. One named `noise_rate` is taken for it.
    noise_rate_option: ClassVar[str | None] = None
    # How many epochs pass before the method proper starts. Override it with a property.
    warmup_epochs: int = 0

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.noise_rate_option is None and "noise_rate" in cls.Options.model_fields:
            cls.noise_rate_option = "noise_rate"

    def __init__(
        self,
        networks: Sequence[Classifier],
        optimisation: Optimisation | None = None,
        seed: int = 0,
        accelerate: bool = True,
        **options: Any,
    ) -> None:
        super().__init__()
        if len(networks) != self.network_count:
            raise ValueError(f"{type(self).__name__} needs {self.network_count} network(s).")
        self.automatic_optimization = False
        self.networks = nn.ModuleList(networks)
        self.options, self.optimisation = self.Options(**options), optimisation or Optimisation()
        self.seed, self.accelerate = seed, accelerate
        self.histograms: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # of the current epoch
        # The networks, starting with the one whose pass it is. A tuple registers none twice.
        self.in_turn = tuple(networks)
        self.loop = Loop(self)

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        """Settings by dotted key, which win over the data's presets and lose to the user's."""
        return {}

    @classmethod
    def mixing(cls, options: Any) -> dict[str, Any] | None:
        """Defaults for Mixup and CutMix, which the loss applies with `mixed`. None refuses them."""
        return None

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named scalar terms. `loss` is minimised, and the mean of each over an epoch is logged."""
        raise NotImplementedError

    def scalars(self, batch: Batch) -> dict[str, float]:
        """Numbers that change between steps. The loss finds them as tensors in `batch.scalars`."""
        return {}

    def passes(self, epoch: int) -> list[Pass]:
        """Which samples each network trains on in `epoch`, and in which views."""
        return [Pass()]

    def on_pass_start(self, network: int) -> None:
        """Called once the modes are set: all in training, but for networks whose turn it is not."""

    def review(self, epoch: int) -> None:
        """Judge the labels, once the epoch before `epoch` has ended."""

    def phase(self, epoch: int) -> str:
        return "training"

    def describe_batch(self, size: int) -> str:
        """What `data.batch_size` stands for, as the log says it."""
        return str(size)

    def verdict(self) -> Verdict | None:
        return None

    @property
    def deployed(self) -> nn.ModuleList:
        """The networks whose summed logits are the method's prediction."""
        return self.networks

    @property
    def network(self) -> Classifier:
        """The network whose pass it is."""
        return self.in_turn[0]

    @property
    def peer(self) -> Classifier:
        return self.in_turn[1]

    @property
    def data(self) -> TrainingData:
        return self.trainer.datamodule.training_data  # type: ignore[attr-defined]

    @property
    def num_samples(self) -> int:
        return self.loop.sizes[0]

    @property
    def num_classes(self) -> int:
        return self.loop.sizes[1]

    @property
    def finished_epochs(self) -> int:
        return self.loop.finished_epochs

    def one_hot(self, labels: Tensor) -> Tensor:
        return as_probabilities(labels, self.num_classes)

    def mixed(self, batch: Batch, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Images and soft targets after the batch's Mixup or CutMix, if it has one."""
        return MixPlan(*batch.mix).apply(images, targets) if batch.mix else (images, targets)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.stack([network(pixels) for network in self.deployed]).sum(0)

    def configure_optimizers(self) -> Any:
        """One optimiser for each network, and one more for any other parameters."""
        groups = [list(network.parameters()) for network in self.networks]
        owned = {weight for group in groups for weight in group}
        groups.append([w for w in self.parameters() if w.requires_grad and w not in owned])
        return [self.optimisation.create(group) for group in groups if group]

    def configure_callbacks(self) -> Sequence[Callback]:
        return [self.loop]

    def training_step(self, batch: Batch) -> None:
        self.loop.step(batch)

    @torch.no_grad()
    def predict(
        self,
        split: str = "train",
        rows: np.ndarray | None = None,
        networks: Sequence[nn.Module] | nn.ModuleList | None = None,
        view: str | None = None,
    ) -> Predictions:
        """Eval-mode logits, the same on every process. Call it on all of them."""
        networks = self.deployed if networks is None else networks
        modes = {part: part.training for network in networks for part in network.modules()}
        asked = np.arange(self.data.size_of(split)) if rows is None else np.unique(rows)
        wanted = torch.from_numpy(asked).to(self.device)
        shape = len(networks), len(wanted), self.num_classes
        logits = torch.zeros(shape, device=self.device)
        seen = torch.zeros(shape[1], device=self.device)
        self.loop.share_buffers()
        for network in networks:
            network.eval()
        for batch in self.data.scoring_batches(split, rows, view):
            places = torch.searchsorted(wanted, batch.indices)
            seen.index_fill_(0, places, 1)
            for number, network in enumerate(networks):
                logits[number].index_copy_(0, places, self.loop.engine.logits(network, batch))
        for part, training in modes.items():
            part.training = training
        if not summed(logits).isfinite().all():
            raise self.loop.diverged(f"the predictions for the {split} set")
        readable = summed(seen).nonzero()[:, 0]
        return Predictions(wanted[readable], logits[:, readable])
