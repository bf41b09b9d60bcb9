"""The progress bar, and each epoch's line in the log."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from lightning_modules.method import Method
from noisylab.output.console import console
from noisylab.run.checkpoints import Row, summary

log = logging.getLogger(__name__)
EARLY_ESTIMATE_SECONDS = 20
SHOWN = {
    "loss": "loss {:.3f}",
    "val_acc": "val {:.2f}",
    "test_acc": "accuracy {:.2f}",
    "labelled_a": "labelled {:.0f}",
    "labelled_b": "and {:.0f}",
    "estimated_noise_rate": "noise {:.1%}",
}


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


class ShowProgress(Callback):
    def __init__(self, bar: bool) -> None:
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[accuracy]}", markup=False),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=120,
            disable=not (bar and console.is_terminal),
        )
        self.task = self.bar.add_task("starting", accuracy="")

    def on_train_start(self, trainer: Trainer, method: LightningModule) -> None:
        assert isinstance(method, Method)
        log.info(
            "Step: %s; %s on %d × %s.",
            *(method.loop.engine, trainer.precision, trainer.world_size, method.device.type),
        )
        if trainer.current_epoch:
            log.info("Resuming after %d finished epoch(s).", trainer.current_epoch)
        self.epochs, self.estimated = trainer.max_epochs or 0, False
        self.first_step: float | None = None
        self.bar.reset(self.task, total=trainer.max_epochs, completed=trainer.current_epoch)
        if trainer.is_global_zero and not self.bar.disable:
            self.bar.start()

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not self.estimated:
            self.estimate_early(trainer, batch_idx)
        if batch_idx % 16 == 0:
            assert isinstance(method, Method)
            epoch = trainer.current_epoch
            self.bar.update(
                self.task,
                completed=epoch + batch_idx / trainer.num_training_batches,
                description=f"{method.phase(epoch)} {epoch + 1}/{trainer.max_epochs}",
            )

    def estimate_early(self, trainer: Trainer, batch_idx: int) -> None:
        """Log the time left without waiting for an epoch, which can take hours.

        The first step is not counted, since it includes compilation.
        """
        now = time.monotonic()
        self.first_step = self.first_step or now
        if batch_idx and now - self.first_step > EARLY_ESTIMATE_SECONDS:
            steps = trainer.num_training_batches * (self.epochs - trainer.current_epoch) - batch_idx
            left = duration(steps * (now - self.first_step) / batch_idx)
            log.info(
                "At the pace of the first steps, about %s left; a later phase may be slower.",
                left,
                extra={"routine": not self.bar.disable},
            )
            self.estimated = True

    def epoch_done(self, rows: Sequence[Row], method: Method, seconds: float) -> None:
        row, scores = rows[-1], summary(rows)
        figures = "  ".join(text.format(row[name]) for name, text in SHOWN.items() if name in row)
        line = f"epoch {row['epoch']}  {row['phase']}  {figures}  {seconds:.1f} s"
        if left := self.epochs - len(rows):
            line += f"  about {duration(left * seconds)} left"
        self.estimated = True
        log.info(line, extra={"routine": not self.bar.disable})
        if scores["best_acc"] is not None:
            text = f"accuracy {scores['last_acc']:.2f}, best {scores['best_acc']:.2f}"
            self.bar.update(self.task, accuracy=text)

    def close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()
