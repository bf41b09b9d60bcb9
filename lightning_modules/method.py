"""The base of every method. docs/your-own-method.md shows how to write one."""

from collections.abc import Callable, Mapping, Sequence
from inspect import getattr_static
from typing import Any, ClassVar

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor, nn

from augment.mixing import MixPlan
from datamodules.batch import Batch, Pass, Selection, TrainingData, as_indices
from lightning_modules.buffers import MergeRule
from lightning_modules.loop import Loop
from lightning_modules.losses import as_probabilities
from lightning_modules.networks import Classifier
from lightning_modules.optimisation import Optimisation
from lightning_modules.options import MethodError, MethodOptions, Problem
from lightning_modules.prediction import (
    FeaturePredictions,
    Predictions,
    gather_outputs,
    logits_and_features_of,
    logits_of,
)
from lightning_modules.verdict import Verdict, check_verdict

__all__ = ["Batch", "Method", "MethodOptions", "Pass", "Problem", "Verdict"]
Networks = Sequence[nn.Module] | nn.ModuleList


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
    # The mixer that is used whenever `augment` has none.
    required_mixer: ClassVar[str | None] = None
    # Whether it merely allows mixers. Otherwise a method that defines `mixing` is expected to mix,
    # and a run without a mixer warns.
    mixing_is_optional: ClassVar[bool] = False
    # How processes merge what they write to a buffer, by the name of the buffer or of its module.
    merge_rules: ClassVar[Mapping[str, MergeRule]] = {}
    # Whether `review(0)` is called before the first epoch.
    reviews_before_training: ClassVar[bool] = False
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
        # This is a tuple because a ModuleList would save each network a second time.
        self.networks_active_first = tuple(networks)
        self.defines_mixing = getattr_static(self, "mixing") is not vars(Method)["mixing"]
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
        """Called after the modes are set: networks that have other passes are in eval mode."""

    def review(self, epoch: int) -> None:
        """Judge the labels for `epoch`. It is called when the epoch before that one has ended."""

    def phase(self, epoch: int) -> str:
        """The name by which the log calls this part of training."""
        return "training"

    def describe_batch(self, size: int) -> str:
        """What `data.batch_size` stands for, as the log says it."""
        return str(size)

    def verdict(self) -> Verdict | None:
        """What the method makes of each training label, once it has an opinion."""
        return None

    def checked_verdict(self) -> Verdict | None:
        if (verdict := self.verdict()) is not None:
            check_verdict(verdict, self.num_samples, self.num_classes)
        return verdict

    @property
    def deployed(self) -> nn.ModuleList:
        """The networks whose summed logits are the method's prediction."""
        return self.networks

    @property
    def network(self) -> Classifier:
        """The network whose pass it is."""
        return self.networks_active_first[0]

    @property
    def peer(self) -> Classifier:
        return self.networks_active_first[1]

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
        if not batch.mix:
            if not self.defines_mixing:
                raise MethodError("`self.mixed` mixes nothing unless the method defines `mixing`.")
            return images, targets
        plan = MixPlan(*batch.mix)
        if len(images) != len(plan.partner) or targets.dim() != 2:
            raise MethodError(
                f"`self.mixed` needs {len(plan.partner)} images and a row of class probabilities "
                f"for each, but got {len(images)} images and targets shaped {tuple(targets.shape)}"
                ". The Pass's `mixed_views` and `mix_unlabelled` set that number."
            )
        return plan.apply(images, targets)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.stack([network(pixels) for network in self.deployed]).sum(0)

    def configure_optimizers(self) -> Any:
        """One optimiser for each network, and one more for any other parameters."""
        groups = [list(network.parameters()) for network in self.networks]
        in_networks = {weight for group in groups for weight in group}
        groups.append([w for w in self.parameters() if w.requires_grad and w not in in_networks])
        return [self.optimisation.create(group) for group in groups if group]

    def configure_callbacks(self) -> Sequence[Callback]:
        return [self.loop]

    def training_step(self, batch: Batch) -> None:
        self.loop.step(batch)

    def predict(
        self,
        split: str = "train",
        rows: Selection | None = None,
        networks: Networks | None = None,
        view: str | None = None,
    ) -> Predictions:
        """The logits of a split, or of some of its `rows`, in eval mode.

        The processes share the work and all get the whole result, so every one must call it.
        """
        return Predictions(*self._outputs(logits_of, split, rows, networks, view))

    def predict_features(
        self,
        split: str = "train",
        rows: Selection | None = None,
        networks: Networks | None = None,
        view: str | None = None,
    ) -> FeaturePredictions:
        """As `predict`, and the features from the same forward pass."""
        found, both = self._outputs(logits_and_features_of, split, rows, networks, view)
        classes = self.num_classes
        return FeaturePredictions(found, both[..., :classes], both[..., classes:])

    @torch.no_grad()
    def _outputs(
        self,
        function: Callable[[Any, Tensor], Tensor],
        split: str,
        rows: Selection | None,
        networks: Networks | None,
        view: str | None,
    ) -> tuple[Tensor, Tensor]:
        size = self.data.size_of(split)
        asked = np.arange(size) if rows is None else np.unique(as_indices(rows, size, "`rows`"))
        if view is not None:
            self.loop.check_view(view)
        self.loop.buffers.merge()  # so that all processes have the same BatchNorm statistics
        found, outputs = gather_outputs(
            lambda network, batch: self.loop.engine.evaluate(function, network, batch),
            list(self.deployed if networks is None else networks),
            self.data.scoring_batches(split, asked, view),
            torch.from_numpy(asked).to(self.device),
            self.num_classes,
        )
        if not outputs.isfinite().all():
            raise self.loop.diverged(f"the predictions for the {split} set")
        return found, outputs
