"""What a method learns from: the images themselves, or a frozen network's features of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor, nn

from datamodules.batch import generator
from datamodules.dataset import Dataset
from datamodules.decoding import Decoding
from datamodules.module import NoisyDataModule
from lightning_modules.networks import Classifier
from lightning_modules.networks.small_maps import tune_small_maps
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared
from noisylab.data.source import crop_size_of
from noisylab.errors import UserError
from noisylab.models import TrainedModel
from noisylab.models.networks import create_body
from noisylab.models.typicality import ClassMeans
from noisylab.run.augmentation import augmentation_callbacks
from noisylab.run.devices import accelerator_of, precision_of
from noisylab.run.hardware import decoding_workers


def blank_images(config: Config, dataset: Dataset) -> Tensor:
    """A batch of the shape that the networks are given."""
    _, height, width, channels = dataset.train.images.shape
    crop = crop_size_of(config)
    return torch.zeros(2, channels, crop or height, crop or width, dtype=torch.uint8)


def seed_network(config: Config, number: int) -> None:
    torch.manual_seed(generator(config.seed, 0, f"network {number}").integers(2**63))


def create_network(config: Config, dataset: Dataset, number: int, resuming: bool) -> Classifier:
    """A run that is `resuming` has its weights in a checkpoint, so none are fetched or read."""
    images, data, classes = blank_images(config, dataset), config.data, len(dataset.classes)
    seed_network(config, number)
    body = create_body(config.model, images.shape[1:], classes, with_weights=not resuming)
    network = Classifier(
        body, data.mean or (), data.std or (), config.model.input_size, config.model.interpolation
    )
    try:
        with torch.no_grad():
            shape = tuple(network.eval()(images).shape)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UserError(
            f"{config.model.name} cannot take images of {images.shape[2]} × {images.shape[3]}: "
            f"{error}\nmodel.input_size rescales them inside the network."
        ) from error
    if shape != (len(images), classes):
        raise UserError(
            f"{config.model.name} must give {classes} logits an image, not {shape[1:]}."
        )
    return network.train()


class PixelStage:
    """Whole networks learn from the images. `FeatureStage` overrides what differs for features."""

    def __init__(self, config: Config, data: Prepared, checkpoint: Path | None = None) -> None:
        self.config, self.data, self.checkpoint = config, data, checkpoint

    def networks(self, count: int) -> list[Classifier]:
        config, dataset = self.config, self.data.dataset
        networks = [create_network(config, dataset, n, bool(self.checkpoint)) for n in range(count)]
        if config.accelerate and accelerator_of(config) == "cpu":
            for network in networks:
                tune_small_maps(network, blank_images(config, dataset))
        return networks

    def precision(self, network: nn.Module, stored: str | None) -> Any:
        images = blank_images(self.config, self.data.dataset)
        return precision_of(self.config, network, images, stored)

    def augmentations(self) -> list[Callback]:
        return augmentation_callbacks(self.config)

    def datamodule(self, processes: int) -> NoisyDataModule:
        config, data = self.config, self.config.data
        return NoisyDataModule(
            self.data.dataset,
            data.batch_size,
            crop_size_of(config),
            config.seed,
            decoding_workers(processes) if data.workers is None else data.workers,
            data.max_skipped,
            config.model.input_size,
        )

    def model_of(self, networks: Sequence[nn.Module] | nn.ModuleList) -> TrainedModel:
        """The model that users deploy, from the networks that a method has trained."""
        config, dataset = self.config, self.data.dataset
        _, *size, channels = dataset.train.images.shape
        return TrainedModel(
            list(networks),
            config.model.model_copy(update={"weights": None}),
            dataset.classes,
            channels,
            size,
            crop_size_of(config),
            # Files that a model of arrays is later asked about are shown to it whole.
            dataset.decoding or Decoding("stretch"),
        )

    def class_means(self, suggested: Tensor | None) -> ClassMeans | None:
        """None, since a network that was trained on these classes sees them in every image."""
        return None
