"""What all methods share: networks with an optimiser each, the step, and scoring."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from augment.mixing import MixPlan
from datamodules.batch import Batch, Pass, generator
from lightning_modules.acceleration import Engine, Loss
from lightning_modules.distributed import average_statistics, summed
from lightning_modules.networks import Classifier
from lightning_modules.optimisation import Optimisation

AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class DivergedError(Exception):
    """Training produced a value that is not finite."""


class Predictions(NamedTuple):
    rows: Tensor  # the samples that were asked for and could be read, in ascending order
    logits: Tensor  # (network, row, class)


class Verdict(NamedTuple):
    """What a method makes of each training label."""

    clean_probability: Tensor  # (judge, sample); NaN where that judge did not look
    suggested: Tensor
    threshold: float = 0.5
    transition: Tensor | None = None  # estimated: (true class, given label)


class Method(LightningModule):
    """A way to learn from a `NoisyDataModule`.

    A subclass gives `passes` and `training_step`. If it judges labels, it does so in `review`, and
    keeps what it learns in buffers, which puts it in the checkpoint.
    """

    network_count = 1

    def __init__(
        self,
        networks: Sequence[Classifier],
        optimisation: Optimisation | None = None,
        seed: int = 0,
        accelerate: bool = True,
    ) -> None:
        super().__init__()
        if len(networks) != self.network_count:
            raise ValueError(f"{type(self).__name__} needs {self.network_count} network(s).")
        self.automatic_optimization = False
        self.networks = nn.ModuleList(networks)
        self.optimisation = optimisation or Optimisation()
        self.seed, self.accelerate = seed, accelerate
        self.finished_epochs = 0
        self.totals: dict[tuple[str, ...], tuple[Tensor, int]] = {}
        self.metrics: dict[str, float] = {}  # of the current epoch
        self.histograms: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def passes(self, epoch: int) -> list[Pass]:
        """Which samples each network trains on in `epoch`."""
        raise NotImplementedError

    def review(self, epoch: int) -> None:
        """Judge the labels, once the epoch before `epoch` has ended."""

    def phase(self, epoch: int) -> str:
        return "training"

    def verdict(self) -> Verdict | None:
        return None

    @property
    def deployed(self) -> nn.ModuleList:
        """The networks whose summed logits are the method's prediction."""
        return self.networks

    @property
    def data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.stack([network(pixels) for network in self.deployed]).sum(0)

    def configure_optimizers(self) -> list[torch.optim.SGD]:
        return [self.optimisation.create(network) for network in self.networks]

    def create_engine(self) -> Engine:
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        # Synchronised BatchNorm reads counts on the host in mid-step, which no graph can hold.
        synchronised = any(isinstance(part, nn.SyncBatchNorm) for part in self.modules())
        if self.accelerate and not synchronised:
            return Engine.fastest(self.device, scaler)
        return Engine(scaler=scaler)

    def on_fit_start(self) -> None:
        for part in self.modules():
            if isinstance(part, Classifier):
                part.autocast = AUTOCAST.get(self.trainer.precision)
        self.engine = self.create_engine()
        self.data.set_split(self.passes(self.finished_epochs))

    def on_train_start(self) -> None:
        # A tensor that changes in place, so that a captured step follows the schedule.
        self.rate, self.last_rate = torch.zeros((), device=self.device), 0.0
        for optimizer in self.trainer.optimizers:
            optimizer.param_groups[0]["lr"] = self.rate

    def on_train_epoch_start(self) -> None:
        self.metrics, self.histograms = {}, {}
        # Dropout can only draw from torch's global generator.
        draws = generator(self.seed, self.current_epoch, f"dropout {self.global_rank}")
        torch.manual_seed(draws.integers(2**63))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if batch.step == 0:
            if batch_idx > 0:
                average_statistics(self)  # The network that just trained is now a peer.
            self.eval()
            self.networks[batch.network].train()
        progress = self.current_epoch + (batch_idx + 0.5) / self.trainer.num_training_batches
        rate = self.optimisation.rate(progress, self.trainer.max_epochs or 1)
        if rate != self.last_rate:
            self.rate.fill_(rate)
            self.last_rate = rate

    def descend(self, loss: Loss, batch: Batch, *arguments: Any) -> None:
        """Take one step on `loss(network, *arguments)` for the batch's network."""
        optimizers = self.optimizers()
        optimizer: Any = optimizers[batch.network] if isinstance(optimizers, list) else optimizers
        network = self.networks[batch.network]
        # Networks cast for themselves; Lightning's autocast would reach the losses too.
        with torch.autocast(self.device.type, enabled=False):
            names, values = self.engine.step(loss, (network, *arguments), optimizer, batch)
        total, steps = self.totals.get(names, (0, 0))
        self.totals[names] = values * batch.share + total, steps + 1

    def plan(self, batch: Batch) -> MixPlan | None:
        return MixPlan(*batch.mix) if batch.mix else None

    def record(self, metrics: dict[str, float]) -> None:
        self.metrics |= metrics
        self.log_dict({name: float(value) for name, value in metrics.items()}, batch_size=1)

    def settle(self) -> None:
        """End the epoch's training: the only point at which losses are read from the device."""
        if not self.totals:
            return
        average_statistics(self)
        sums: dict[str, np.ndarray] = {}
        for names, (total, steps) in self.totals.items():
            for name, value in zip(names, summed(total).tolist(), strict=True):
                sums[name] = sums.get(name, 0) + np.array([value, steps])
        self.totals = {}
        if broken := [name for name, (value, _) in sums.items() if not np.isfinite(value)]:
            raise self.diverged(" and ".join(broken))
        means = {name: value / steps for name, (value, steps) in sums.items()}
        self.record({"lr": self.last_rate} | means)

    def diverged(self, what: str) -> DivergedError:
        advice = ", or avoid float16" if self.trainer.precision == "16-mixed" else ""
        return DivergedError(
            f"Training diverged: {what} stopped being finite in epoch {self.current_epoch}, at a "
            f"learning rate of {self.last_rate:g}. Lower optimizer.lr{advice}."
        )

    @torch.no_grad()
    def predict(
        self,
        split: str,
        rows: np.ndarray | None = None,
        networks: Sequence[nn.Module] | nn.ModuleList | None = None,
        view: str | None = None,
    ) -> Predictions:
        """Eval-mode logits, the same on every process. Call it on all of them."""
        self.settle()
        self.eval()
        networks = self.deployed if networks is None else networks
        shape = len(networks), len(self.data.splits[split]), self.data.num_classes
        logits = torch.zeros(shape, device=self.device)
        seen = torch.zeros(shape[1], device=self.device)
        for batch in self.data.scoring_loader(split, rows, view):
            seen.index_fill_(0, batch.indices, 1)
            for number, network in enumerate(networks):
                logits[number].index_copy_(0, batch.indices, self.engine.logits(network, batch))
        self.data.check_unreadable()
        if not summed(logits).isfinite().all():
            raise self.diverged(f"the predictions for the {split} set")
        readable = summed(seen).nonzero()[:, 0]
        return Predictions(readable, logits[:, readable])

    def on_train_epoch_end(self) -> None:
        self.settle()
        self.data.check_unreadable()
        self.finished_epochs = self.current_epoch + 1
        self.review(self.finished_epochs)
        self.data.set_split(self.passes(self.finished_epochs))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["finished_epochs"] = self.finished_epochs

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.finished_epochs = checkpoint["finished_epochs"]
