"""A data set with a frozen network's features in place of its images."""

import logging
from dataclasses import replace

import numpy as np
import torch
from rich.progress import track
from torch import Tensor

from datamodules.cache import cached
from datamodules.content import contents_of
from datamodules.dataset import Dataset, Split
from datamodules.errors import check_skipped
from datamodules.images import ImageFiles, pixels_of
from datamodules.loaders import frame_for
from lightning_modules.networks import Classifier
from noisylab.config.schema import Config
from noisylab.data.source import crop_size_of
from noisylab.errors import UserError
from noisylab.models.backends import (
    COMPARED,
    EXACT,
    FEWEST_ACCELERATED,
    InferenceBackend,
    fastest_backend,
)
from noisylab.models.outputs import outputs_for
from noisylab.models.trunk import ends_in_linear_layer, identity_of, trunk_of
from noisylab.output.console import console

log = logging.getLogger(__name__)


class Extractor:
    """The features that the head of `network` is given."""

    def __init__(
        self, config: Config, dataset: Dataset, network: Classifier, device: torch.device
    ) -> None:
        self.config, self.dataset, self.device = config, dataset, device
        self.frame = frame_for(crop_size_of(config), dataset.decoding)
        train = dataset.train
        rows = np.unique(np.linspace(0, len(train) - 1, COMPARED).astype(int))
        images = self.frame(torch.from_numpy(pixels_of(train.images, rows)).permute(0, 3, 1, 2))
        if network.head is None or not ends_in_linear_layer(network, images[:1]):
            raise UserError(
                "Frozen features need a network that ends in a linear layer; "
                f"{config.model.name} does not."
            )
        decoding = train.images.shape[1:], dataset.decoding, self.frame
        self.identity = identity_of(config.model, network, images, *decoding)
        self.width, self.trunk = network.head.in_features, trunk_of(network).to(device)
        self.examples = images.to(device)

    def backend_for(self, name: str) -> InferenceBackend:
        if not self.config.accelerate or len(self.dataset.parts[name]) < FEWEST_ACCELERATED:
            return InferenceBackend(EXACT, self.trunk)
        # Accuracy must be that of the saved model, which runs in float32.
        return fastest_backend(
            self.trunk, self.examples, self.identity, exact=name in ("val", "test")
        )

    def features(
        self, split: Split, backend: InferenceBackend, name: str
    ) -> tuple[np.ndarray, dict[int, str]]:
        failures: dict[int, str] = {}
        announced = False

        def framed(images: Tensor) -> Tensor:
            return backend.features(self.frame(images))

        def compute(rows: np.ndarray) -> list[bytes | None]:
            nonlocal announced
            if not announced:
                announced = True
                log.info("Reading the features of the %s images, in %s.", name, backend.name)
            side = self.config.model.input_size
            outputs, failed = outputs_for(framed, split.images, self.device, side, rows)
            failures.update(failed)
            pairs = zip(rows, outputs.numpy(), strict=True)
            return [None if row in failed else output.tobytes() for row, output in pairs]

        contents = contents_of(split, self.dataset.folder)
        values = cached(f"features {self.identity} {backend.name}", contents, compute)
        shown = {"console": console, "transient": True, "disable": not console.is_terminal}
        features = np.zeros((len(split), self.width), np.float32)
        for row, value in enumerate(track(values, "", len(split), **shown)):  # type: ignore[arg-type]
            if value is not None:
                features[row] = np.frombuffer(value, np.float32)
        return features, failures

    def as_features(self) -> Dataset:
        """The data set with each image as a row of one pixel's height, less the unreadable ones."""
        skipped, splits = dict(self.dataset.skipped), {}
        for name, split in self.dataset.parts.items():
            features, failures = self.features(split, self.backend_for(name), name)
            splits[name] = replace(split, images=features[:, None, :, None])
            if failures and isinstance(split.images, ImageFiles):
                skipped |= {split.images.paths[row]: why for row, why in failures.items()}
                splits[name] = splits[name].take(np.delete(np.arange(len(split)), list(failures)))
        total = len(skipped) + sum(map(len, splits.values()))
        check_skipped(skipped, total, self.config.data.max_skipped)
        return replace(self.dataset, skipped=skipped, **splits)  # type: ignore[arg-type]
