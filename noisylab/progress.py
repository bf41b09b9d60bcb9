"""The progress bar, and each epoch's line in the log."""

import logging
from collections.abc import Sequence
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from lightning_modules.method import Method
from noisylab.console import console
from noisylab.recording import Row, summary

log = logging.getLogger(__name__)
SHOWN = {
    "loss": "loss {:.3f}",
    "val_acc": "val {:.2f}",
    "test_acc": "accuracy {:.2f}",
    "labelled_a": "labelled {:.0f}",
    "labelled_b": "and {:.0f}",
    "estimated_noise_rate": "noise {:.1%}",
}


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
            *(method.engine, trainer.precision, trainer.world_size, method.device.type),
        )
        if trainer.current_epoch:
            log.info("Resuming after %d finished epoch(s).", trainer.current_epoch)
        self.bar.reset(self.task, total=trainer.max_epochs, completed=trainer.current_epoch)
        if trainer.is_global_zero and not self.bar.disable:
            self.bar.start()

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx % 16 == 0:
            assert isinstance(method, Method)
            epoch = trainer.current_epoch
            self.bar.update(
                self.task,
                completed=epoch + batch_idx / trainer.num_training_batches,
                description=f"{method.phase(epoch)} {epoch + 1}/{trainer.max_epochs}",
            )

    def epoch_done(self, rows: Sequence[Row], method: Method, seconds: float) -> None:
        row, scores = rows[-1], summary(rows)
        figures = "  ".join(form.format(row[name]) for name, form in SHOWN.items() if name in row)
        line = f"epoch {row['epoch']}  {row['phase']}  {figures}  {seconds:.1f} s"
        log.info(line, extra={"routine": not self.bar.disable})
        if scores["best_acc"] is not None:
            text = f"accuracy {scores['last_acc']:.2f}, best {scores['best_acc']:.2f}"
            self.bar.update(self.task, accuracy=text)

    def close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()
