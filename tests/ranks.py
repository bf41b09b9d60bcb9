"""Run in real processes by the tests. Each argument is one run's overrides."""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from helpers import run
from pytorch_lightning import Callback
from torch import nn

from lightning_modules.evaluation import score
from lightning_modules.methods import dividemix
from lightning_modules.registry import NETWORKS
from lightning_modules.selection import Mixture


def without_batch_norm(channels, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, classes))


class SameOnEveryRank(Callback):
    def on_train_epoch_start(self, trainer, method):
        self.compare(trainer, method)

    def on_train_end(self, trainer, method):
        self.compare(trainer, method)

    def on_fit_start(self, trainer, method):
        if method.finished_epochs == trainer.max_epochs:
            accuracy, _ = score(method, "test")
            Path(f"score{trainer.global_rank}").write_text(str(accuracy))

    def compare(self, trainer, method):
        splits = [(walk.labelled, walk.unlabelled) for walk in method.data.passes]
        everyone = [None] * trainer.world_size
        dist.all_gather_object(everyone, (method.state_dict(), splits, trainer.global_step))
        for other in everyone[1:]:
            torch.testing.assert_close(other, everyone[0], rtol=0, atol=0, equal_nan=True)


def collapse(losses, seed, calls=[]):  # noqa: B006
    """Keeps no sample, then all, then too few to share, then an uneven part."""
    calls.append(seed)
    kept = (0, len(losses), 3, 77)[len(calls) % 4]
    return Mixture(1.0 * (np.arange(len(losses)) < kept), 0, 1)


if __name__ == "__main__":
    NETWORKS["no_batch_norm"] = "ranks:without_batch_norm"
    for job in sys.argv[1:]:
        overrides = job.split()
        usual = dividemix.fit_mixture
        if "name=collapse" in overrides:
            dividemix.fit_mixture = collapse
        run(*overrides, callbacks=[SameOnEveryRank()])
        dividemix.fit_mixture = usual
