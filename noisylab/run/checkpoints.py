"""The end of each epoch: its row of metrics, and a checkpoint that is safe at any moment."""

import copy
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import CheckpointIO

from lightning_modules.evaluation import selection_quality
from lightning_modules.method import Method
from noisylab.errors import UserError
from noisylab.migrations.tensors import upgraded_checkpoint
from noisylab.output.files import FileInUse, write_csv
from noisylab.output.formats import CHECKPOINT, METRICS
from noisylab.output.tensors import load_tensors, save_tensors
from noisylab.run.folder import RunFolder

log = logging.getLogger(__name__)
Row = dict[str, Any]
Listener = Callable[[Sequence[Row], Method, float], None]
# Writing may take at most one part in this many of a run's time.
WRITE_COST = 25


class Snapshots(CheckpointIO):
    """Keeps the latest checkpoint in memory, and writes it when asked.

    A signal or an error then loses no finished epoch, although few epochs are written.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.pending: tuple[Any, dict[str, Any]] | None = None

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if Path(path) == self.path:
            self.pending = path, copy.deepcopy(checkpoint)
        else:  # A checkpoint callback that the user added.
            save_tensors(Path(path), checkpoint)

    def flush(self) -> None:
        if self.pending is not None:
            save_tensors(*self.pending)
            self.pending = None

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: Any = None
    ) -> dict[str, Any]:
        return upgraded_checkpoint(load_tensors(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Recorder(Checkpoint):
    """Lightning calls checkpoint callbacks last, so the epoch's metrics are complete by then."""

    def __init__(
        self,
        folder: RunFolder,
        true_labels: np.ndarray | None,
        interval: float,
        listeners: Sequence[Listener],
    ) -> None:
        self.folder, self.true_labels, self.listeners = folder, true_labels, listeners
        self.interval, self.snapshots = interval, Snapshots(folder / CHECKPOINT)
        self.metrics_behind = self.stopped_early = False
        self.rows: list[Row] = []
        self.seconds: list[float] = []

    def on_train_start(self, trainer: Trainer, method: LightningModule) -> None:
        self.mark = time.monotonic()
        self.due = self.mark + self.interval

    def on_train_epoch_end(self, trainer: Trainer, method: LightningModule) -> None:
        assert isinstance(method, Method)
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        epoch = trainer.current_epoch
        if self.true_labels is not None:
            metrics = metrics | selection_quality(method, self.true_labels)
        row = {name: float(f"{value:.7g}") for name, value in metrics.items()}
        self.rows.append({"epoch": epoch, "phase": method.phase(epoch)} | row)
        # From one epoch's end to the next, so that logging and checkpoints are counted too.
        now = time.monotonic()
        self.seconds.append(round(now - self.mark, 3))
        self.mark = now
        self.stopped_early = trainer.should_stop and len(self.rows) != trainer.max_epochs
        trainer.save_checkpoint(self.folder / CHECKPOINT, weights_only=False)
        if not trainer.is_global_zero:
            return
        if now >= self.due or self.is_complete(trainer):
            self.snapshots.flush()
            cost = WRITE_COST * (time.monotonic() - now) if self.interval else 0
            self.due = time.monotonic() + max(self.interval, cost)
        self.write_metrics()
        for listener in self.listeners:
            listener(self.rows, method, self.seconds[-1])

    def is_complete(self, trainer: Trainer) -> bool:
        return self.stopped_early or len(self.rows) == trainer.max_epochs

    def write_metrics(self) -> None:
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        cells = ([row.get(name, "") for name in names] for row in self.rows)
        whole = (
            [int(c) if isinstance(c, float) and c.is_integer() else c for c in row] for row in cells
        )
        try:
            write_csv(self.folder / METRICS, names, whole)
        except FileInUse as error:
            # The checkpoint holds every row, so the next write catches up.
            if not self.metrics_behind:
                log.warning("%s Training goes on.", error)
            self.metrics_behind = True
        else:
            self.metrics_behind = False

    def rescue(self) -> None:
        """Write the last finished epoch, after something has stopped the run."""
        try:
            self.snapshots.flush()
        except (UserError, RuntimeError) as error:
            log.warning("The last finished epoch could not be saved: %s", error)

    def on_exception(
        self, trainer: Trainer, method: LightningModule, exception: BaseException
    ) -> None:
        self.rescue()

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "seconds": self.seconds, "stopped_early": self.stopped_early}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows, self.seconds = state_dict["rows"], state_dict["seconds"]
        self.stopped_early = state_dict["stopped_early"]


def summary(rows: Sequence[Row]) -> dict[str, Any]:
    """Best is the study's figure: the highest test accuracy, which no saved model is chosen by."""
    scores = [row["test_acc"] for row in rows if "test_acc" in row]
    if not scores:
        return dict.fromkeys(("best_acc", "last_acc", "last10_acc"))
    last10 = round(float(np.mean(scores[-10:])), 5)
    return {"best_acc": max(scores), "last_acc": scores[-1], "last10_acc": last10}
