"""From a config to the objects that Lightning runs."""

import os
from collections.abc import Iterable, Sequence
from pkgutil import resolve_name
from typing import Any

import torch
from pydantic import ValidationError
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from augment import registry
from augment.callbacks import Augment, Mix
from datamodules.batch import generator
from datamodules.dataset import Dataset
from datamodules.module import NoisyDataModule
from lightning_modules.distributed import SharedBatches
from lightning_modules.method import Method
from lightning_modules.networks import Classifier
from lightning_modules.optimisation import Optimisation
from lightning_modules.registry import METHODS
from noisylab.config.presets import NUMERALS
from noisylab.config.schema import Config, Entry, parts
from noisylab.data import window_of
from noisylab.errors import UserError, did_you_mean
from noisylab.hardware import decoding_workers
from noisylab.models import TrainedModel, create_body

# Inside these methods, mixers draw as the method's recipe says unless their entry says otherwise.
MIXING: dict[str, dict[str, Any]] = {
    "dividemix": {"probability": 1.0, "dominant": True},
    "sieve": {"probability": 0.7, "per_sample": True},
}


def create_augmentation(config: Config, entry: Entry) -> Any:
    name, parameters = parts(entry)
    window = window_of(config)
    defaults = {
        "fill": 0 if config.data.name in NUMERALS else 128,
        "policy": "imagenet" if window else "cifar10",
        "mean": config.data.mean or (0.5,),
        "window": window,
    }
    if window or config.data.name == "digits":
        defaults["size"] = (window or 8) // 2  # Cutout's 16 is half of a CIFAR image.
    if name in registry.MIXERS:
        defaults |= MIXING.get(config.method.name, {}) | config.method.model_dump(include={"alpha"})
    try:
        return registry.create(name, defaults, **parameters)
    except ValidationError as error:
        problem = error.errors()[0]
        key, reason = str(problem["loc"][0]), problem["msg"]
        if problem["type"] == "extra_forbidden":
            fields = resolve_name(registry.AUGMENTATIONS[name]).model_fields
            reason = f"It is unknown. {did_you_mean(key, fields) if fields else ''}"
        raise UserError(f"The parameter {key} of the augmentation {name}: {reason}") from error


def augmentation_callbacks(config: Config) -> list[Callback]:
    """A callback for each view that the method asks for, and one for mixing."""
    views: dict[str, Sequence[Entry]] = {
        "train": [entry for entry in config.augment if parts(entry)[0] in registry.TRANSFORMS],
        "warmup": getattr(config.method, "warmup_augment", None) or (),
        "target": getattr(config.method, "target_augment", None) or (),
        "consistency": [entry for entry in config.augment if parts(entry)[1].get("jsd")],
    }
    views["train"] = [entry for entry in views["train"] if entry not in views["consistency"]]
    callbacks: list[Callback] = [
        Augment(*(create_augmentation(config, entry) for entry in entries), view=view)
        for view, entries in views.items()
        if entries
    ]
    mixers = [
        create_augmentation(config, e) for e in config.augment if parts(e)[0] in registry.MIXERS
    ]
    return [*callbacks, Mix(*mixers, seed=config.seed)] if mixers else callbacks


def create_network(
    config: Config, dataset: Dataset, number: int, download: bool = True
) -> Classifier:
    _, height, width, channels = dataset.train.images.shape
    window, data = window_of(config), config.data
    torch.manual_seed(generator(config.seed, 0, f"network {number}").integers(2**63))
    shape = channels, window or height, window or width
    body = create_body(config.model, shape, len(dataset.classes), download)
    return Classifier(body, data.mean or (), data.std or (), config.model.input_size)


def deployable(config: Config, dataset: Dataset, networks: Iterable[nn.Module]) -> TrainedModel:
    _, *size, channels = dataset.train.images.shape
    return TrainedModel(
        list(networks), config.model, dataset.classes, channels, size, window_of(config)
    )


def create_method(config: Config, dataset: Dataset, download: bool = True) -> Method:
    kind = resolve_name(METHODS[config.method.name])
    networks = [create_network(config, dataset, n, download) for n in range(kind.network_count)]
    options = config.method.model_dump(
        exclude={"name", "alpha", "warmup_augment", "target_augment"}
    )
    if getattr(config.method, "target_augment", None) is not None:
        options["separate_targets"] = True
    if any(parts(entry)[1].get("jsd") for entry in config.augment):
        options["consistency"] = True
    optimisation = Optimisation(**config.optimizer.model_dump())
    return kind(
        networks,
        optimisation=optimisation,
        seed=config.seed,
        accelerate=config.accelerate,
        **options,
    )


def create_datamodule(config: Config, dataset: Dataset, processes: int = 1) -> NoisyDataModule:
    data, workers = config.data, config.data.workers
    if workers is None:
        workers = decoding_workers(processes)
    window = window_of(config)
    return NoisyDataModule(dataset, data.batch_size, window, config.seed, workers, data.max_skipped)


def uses_cuda(config: Config) -> bool:
    return config.trainer.accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def precision_of(config: Config) -> str | int:
    if config.trainer.precision is not None:
        return config.trainer.precision
    if not (config.accelerate and uses_cuda(config)):
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def environment_for(several: bool) -> ClusterEnvironment | None:
    """None leaves the choice to Lightning."""
    if not several:
        return LightningEnvironment()  # One process has no use for a scheduler's task counts.
    if SLURMEnvironment.detect() and not TorchElasticEnvironment.detect():
        # A requeued job starts the command again, which resumes from the run's own checkpoint.
        return SLURMEnvironment(auto_requeue=False)
    return None


def create_trainer(config: Config, callbacks: Sequence[Callback]) -> Trainer:
    options = config.trainer.model_dump(exclude={"strategy", "enable_progress_bar"})
    # torchrun says how many processes it started, so the user need not say it twice.
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    nodes = int(os.environ.get("GROUP_WORLD_SIZE", 1))
    options |= {"devices": options["devices"] or local, "num_nodes": options["num_nodes"] or nodes}
    if options["devices"] in ("auto", -1):
        options["devices"] = torch.cuda.device_count() if uses_cuda(config) else 1
    devices = (
        len(options["devices"]) if isinstance(options["devices"], list) else options["devices"]
    )
    several = devices * options["num_nodes"] > 1
    if config.trainer.sync_batchnorm and not uses_cuda(config):
        raise UserError("trainer.sync_batchnorm needs CUDA GPUs.")
    options["precision"] = precision_of(config)
    try:
        return Trainer(
            **options,
            strategy=SharedBatches() if several else "auto",
            plugins=environment_for(several),
            callbacks=list(callbacks),
            benchmark=not config.trainer.deterministic,
            logger=False,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"The trainer settings do not fit this machine: {error}") from error
