"""From a config to the method and the datamodule that Lightning runs."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batch import generator
from datamodules.dataset import Dataset, Split
from datamodules.decoding import Decoding
from datamodules.module import NoisyDataModule
from lightning_modules.method import Method
from lightning_modules.networks import Classifier
from lightning_modules.networks.small_maps import tune_small_maps
from lightning_modules.optimisation import Optimisation
from noisylab.config.resolving import method_class
from noisylab.config.schema import Config
from noisylab.errors import UserError
from noisylab.models import TrainedModel
from noisylab.models.heads import head_name
from noisylab.models.networks import create_body
from noisylab.models.outputs import outputs_for
from noisylab.models.typicality import ClassMeans, fit_class_means
from noisylab.run.data import crop_size_of
from noisylab.run.devices import accelerator_of
from noisylab.run.hardware import decoding_workers

SAMPLED, SAMPLED_EACH = 1000, 10  # images that the class means are taken from


def blank_images(config: Config, dataset: Dataset) -> Tensor:
    """A batch of the shape that the networks are given."""
    _, height, width, channels = dataset.train.images.shape
    crop = crop_size_of(config)
    return torch.zeros(2, channels, crop or height, crop or width, dtype=torch.uint8)


def create_network(
    config: Config, dataset: Dataset, number: int, download: bool = True
) -> Classifier:
    images, data, classes = blank_images(config, dataset), config.data, len(dataset.classes)
    torch.manual_seed(generator(config.seed, 0, f"network {number}").integers(2**63))
    body = create_body(config.model, images.shape[1:], classes, download)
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


def deployable(config: Config, dataset: Dataset, networks: Iterable[nn.Module]) -> TrainedModel:
    _, *size, channels = dataset.train.images.shape
    # Files that a model of arrays is later asked about are shown to it whole.
    decoding = dataset.decoding or Decoding("crop" if config.version == 1 else "squeeze")
    return TrainedModel(
        list(networks),
        config.model,
        dataset.classes,
        channels,
        size,
        crop_size_of(config),
        decoding,
    )


def class_means_of(model: TrainedModel, train: Split, device: torch.device) -> ClassMeans | None:
    """From a sample of the training images, by the classes that the model gives them."""
    if head_name(model.networks[0]) is None:
        return None
    classes, draws = len(model.classes), generator(0, 0, "class means")
    rows = np.sort(draws.permutation(len(train))[: max(SAMPLED, SAMPLED_EACH * classes)])
    outputs, failures = outputs_for(
        lambda x: torch.column_stack(model.eval().with_features(model.frame(x))),
        *(train.images, device, model.model.input_size, rows),
    )
    outputs = outputs[torch.from_numpy(~np.isin(rows, list(failures)))]
    return fit_class_means(outputs[:, classes:], outputs[:, :classes].argmax(1), classes)[0]


def create_method(config: Config, dataset: Dataset, download: bool = True) -> Method:
    kind = method_class(config.method.name)
    networks = [create_network(config, dataset, n, download) for n in range(kind.network_count)]
    if config.accelerate and accelerator_of(config) == "cpu":
        for network in networks:
            tune_small_maps(network, blank_images(config, dataset))
    return method_with(config, networks)


def method_with(config: Config, networks: Sequence[Classifier]) -> Method:
    return method_class(config.method.name)(
        networks,
        optimisation=Optimisation(**config.optimizer.model_dump()),
        seed=config.seed,
        accelerate=config.accelerate,
        **config.method.options,
    )


def create_datamodule(config: Config, dataset: Dataset, processes: int = 1) -> NoisyDataModule:
    data, pixels = config.data, not method_class(config.method.name).frozen
    return NoisyDataModule(
        dataset,
        data.batch_size,
        crop_size_of(config) if pixels else None,
        config.seed,
        decoding_workers(processes) if data.workers is None else data.workers,
        data.max_skipped,
        config.model.input_size if pixels else None,
    )
