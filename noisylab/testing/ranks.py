"""Trains the settings in a JSON file on two CPU processes, and fails if their states differ."""

import json
import os
import socket
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_only
from torch.nn.modules.batchnorm import _NormBase

from lightning_modules.buffers import HOW_TO_MERGE
from lightning_modules.networks import Classifier
from lightning_modules.step.state import tensors_of
from noisylab.config.loading import Settings
from noisylab.errors import UserError
from noisylab.run.training import train

RANKS = 2
AVERAGING = Classifier, _NormBase


def first_difference(
    first: dict[str, torch.Tensor], second: dict[str, torch.Tensor], tolerance: float = 0
) -> str | None:
    """The name of a tensor that is missing from one side, or that differs."""
    for name in first | second:
        try:
            allowed: Any = {"rtol": tolerance, "atol": tolerance / 10, "equal_nan": True}
            torch.testing.assert_close(first[name], second[name], **allowed)
        except (AssertionError, KeyError):
            return name
    return None


def averaged_without_rule(method: Any) -> list[str]:
    """The buffers of networks and of normalisation layers are known to be running averages."""
    known = tuple(
        f"{name}." for name, part in method.named_modules() if isinstance(part, AVERAGING)
    )
    return sorted(n for n in method.loop.buffers.averaged_without_rule if not n.startswith(known))


class SameOnEveryRank(Callback):
    def on_train_epoch_start(self, trainer: Trainer, method: LightningModule) -> None:
        everyone: list[Any] = [None] * trainer.world_size
        dist.all_gather_object(everyone, tensors_of(method, trainer.optimizers))
        for other in everyone[1:]:
            if name := first_difference(everyone[0], other):
                sys.exit(f"The ranks differ in {name} after {trainer.current_epoch} epoch(s).")
        if averaged := averaged_without_rule(method):
            sys.exit(
                f"The ranks differ in what they write to the buffer {averaged[0]}, so it was "
                f"averaged. {HOW_TO_MERGE}"
            )

    def on_train_end(self, trainer: Trainer, method: LightningModule) -> None:
        self.on_train_epoch_start(trainer, method)


def work(rank: int, port: int, settings: Settings) -> None:
    launcher = {"TORCHELASTIC_RUN_ID": "check", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    launcher |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": RANKS, "LOCAL_WORLD_SIZE": RANKS}
    os.environ.update({name: str(value) for name, value in launcher.items()}, GROUP_RANK="0")
    rank_zero_only.rank = rank  # type: ignore[attr-defined]
    torch.set_num_threads(1)
    try:
        train(settings, [SameOnEveryRank()])
    except UserError as error:
        sys.exit(f"The ranks stop. {str(error).splitlines()[0]}")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    # Nothing has run in this process yet, so forking it is safe, and saves importing torch again.
    how = "fork" if sys.platform == "linux" else "spawn"
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    arguments = free_port, json.loads(Path(sys.argv[1]).read_bytes())
    torch.multiprocessing.start_processes(work, arguments, RANKS, start_method=how)
