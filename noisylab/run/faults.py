"""Ending a run promptly, with its cause, when something outside the program stops it."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.errors import DataError
from lightning_modules.loop import DivergedError
from lightning_modules.options import OptionError
from noisylab.errors import UserError
from noisylab.output.formats import CHECKPOINT
from noisylab.run.folder import RunFolder
from noisylab.run.signals import (
    Stopped,
    current_handlers,
    ignore_signals,
    install,
    stopping_on_signals,
)

LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe", "Timed out")


class StopOnSignals(Callback):
    """Stops at once, and afterwards ends the processes that Lightning started for this run.

    Lightning's handler waits for the other ranks, then exits as if the run had succeeded.
    """

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        install(self.handlers)  # The processes have found each other.

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        install(self.handlers)  # Lightning has just replaced them.

    def on_exception(
        self, trainer: Trainer, module: LightningModule, exception: BaseException
    ) -> None:
        ignore_signals()  # Nothing may cut short the save that follows.

    @contextmanager
    def watching(self, trainer: Trainer) -> Iterator[None]:
        with stopping_on_signals():
            self.handlers = current_handlers()
            cluster = getattr(trainer.strategy, "cluster_environment", None)
            if cluster is not None and cluster.creates_processes_externally:
                # No Python handler runs while torch waits for a process that never starts. There
                # is nothing to save yet, so the signal may simply end this one.
                install(dict.fromkeys(self.handlers, signal.SIG_DFL))
            try:
                yield
            except BaseException:
                if trainer.strategy.launcher is not None:
                    trainer.strategy.launcher.kill(signal.SIGTERM)
                raise


@contextmanager
def explaining_faults(folder: RunFolder, processes: int) -> Iterator[None]:
    def kept() -> str:
        if (folder / CHECKPOINT).exists():
            return f"The last good checkpoint is kept in {folder.path}."
        return "No epoch had been saved yet."

    try:
        yield
    except Stopped as stop:
        stop.advice = f"{kept()} Run the same command to continue."
        raise
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The GPU ran out of memory. Free it or use more devices and run the command again, or "
            f"start a run with a lower data.batch_size or data.resident_gib. {kept()}"
        ) from error
    except (DivergedError, OptionError, DataError, UserError) as error:
        raise UserError(f"{error}\n{kept()}") from error
    except RuntimeError as error:
        lost = isinstance(error, torch.distributed.DistError) or any(
            t in str(error) for t in LOST_PEER
        )
        if processes == 1 or not lost:
            raise
        raise UserError(
            "Another process of this run died or cannot be reached "
            f"({str(error).splitlines()[0]})\n"
            f"{kept()} Run the same command to continue."
        ) from error
