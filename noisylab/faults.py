"""Ending a run promptly, with its cause, when something outside the program stops it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.errors import DataError
from lightning_modules.method import DivergedError
from noisylab.errors import Stopped, UserError
from noisylab.folder import CHECKPOINT, RunFolder

SIGNALS = (signal.SIGTERM, signal.SIGINT)
LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe", "Timed out")


def stop(number: int, frame: Any) -> None:
    for each in SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # A second signal must not cut the save short.
    raise Stopped(number)


class StopOnSignals(Callback):
    """Stops at once, and afterwards ends the processes that Lightning started for this run.

    Lightning's own handler waits for the other ranks, then exits as if the run had succeeded.
    """

    def install(self) -> dict[signal.Signals, Any]:
        main = threading.current_thread() is threading.main_thread()
        return {number: signal.signal(number, stop) for number in SIGNALS if main}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.install()  # Again, since Lightning has just installed its own.

    @contextmanager
    def watching(self, trainer: Trainer) -> Iterator[None]:
        previous = self.install()
        try:
            yield
        except BaseException:
            if trainer.strategy.launcher is not None:
                trainer.strategy.launcher.kill(signal.SIGTERM)
            raise
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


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
    except (DivergedError, DataError, UserError) as error:
        raise UserError(f"{error}\n{kept()}") from error
    except RuntimeError as error:
        lost = isinstance(error, torch.distributed.DistError) or any(
            t in str(error) for t in LOST_PEER
        )
        if processes == 1 or not lost:
            raise
        raise UserError(
            f"Another process of this run died or cannot be reached ({str(error).splitlines()[0]})\n"
            f"{kept()} Run the same command to continue."
        ) from error
