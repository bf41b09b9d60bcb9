"""From a config to Lightning's Trainer."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lightning_modules.distributed import SharedBatches
from lightning_modules.options import Entry
from noisylab import plugins
from noisylab.config.schema import LOGGERS, Config, parts
from noisylab.errors import UserError
from noisylab.models.gpus import check_gpus
from noisylab.run.devices import accelerator_of
from noisylab.run.launchers import check_launch, cluster_environment

PASSED_ON = {"max_epochs", "limit_train_batches", "accelerator", "sync_batchnorm", "deterministic"}


def is_first_process(config: Config) -> bool:
    """For use before the trainer exists. A lone process is the first, whatever its SLURM rank."""
    alone = config.trainer.one_device and not TorchElasticEnvironment.detect()
    return alone or rank_zero_only.rank == 0  # type: ignore[attr-defined]


def create_extra(entry: Entry, kind: type, folder: Path) -> Any:
    """A callback or a logger that the config names. A built-in logger gets a subfolder."""
    name, parameters = parts(entry)
    if name in LOGGERS:
        parameters = {"save_dir": folder, "name": name, "version": ""} | parameters
    try:
        extra = plugins.load(name, LOGGERS)(**parameters)
    except ModuleNotFoundError as error:
        raise UserError(f"{name} needs a package that is not installed: {error}") from error
    except (TypeError, MisconfigurationException) as error:
        raise UserError(f"{name} cannot be created with {parameters}: {error}") from error
    if not isinstance(extra, kind):
        raise UserError(f"{name} is not a Lightning {kind.__name__}.")
    return extra


def create_trainer(
    config: Config,
    precision: Any,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger] = (),
    folder: Path | None = None,
) -> Trainer:
    """Without a `folder`, it has none of the config's callbacks and loggers."""
    options, cuda = config.trainer, accelerator_of(config) == "cuda"
    # torchrun says how many processes it started, so the user need not say it twice.
    devices = options.devices or int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    nodes = options.num_nodes or int(os.environ.get("GROUP_WORLD_SIZE", 1))
    if devices in ("auto", -1):
        devices = torch.cuda.device_count() if cuda else 1
    per_node = len(devices) if isinstance(devices, list) else int(devices)
    several = per_node * nodes > 1
    # A fit in one process that writes no run folder cannot clash with a scheduler's other tasks.
    if several or folder is not None:
        check_launch(per_node, nodes)
    if options.sync_batchnorm and not cuda:
        raise UserError("trainer.sync_batchnorm needs CUDA GPUs.")
    if cuda and torch.cuda.is_available():
        check_gpus()
    if folder is not None:
        callbacks = [
            *(create_extra(entry, Callback, folder) for entry in options.callbacks),
            *callbacks,
        ]
        loggers = [*(create_extra(entry, Logger, folder) for entry in options.loggers), *loggers]
    try:
        return Trainer(
            **options.model_dump(include=PASSED_ON),
            devices=devices,
            num_nodes=nodes,
            precision=precision,
            strategy=SharedBatches() if several else "auto",
            plugins=cluster_environment(per_node, nodes),
            callbacks=list(callbacks),
            benchmark=not options.deterministic,
            logger=list(loggers) or False,
            default_root_dir=folder,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"The trainer settings do not fit this machine: {error}") from error
