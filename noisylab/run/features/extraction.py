"""A data set with a frozen network's features in place of its images."""

import logging
from dataclasses import replace

import numpy as np
import torch
from rich.progress import track
from torch import Tensor, nn

from datamodules.cache import cached
from datamodules.content import contents_of
from datamodules.dataset import Dataset, Split, fingerprint
from datamodules.images import ImageFiles, pixels_of
from datamodules.loaders import frame_for
from datamodules.stores import check_skipped
from noisylab.config.schema import Config
from noisylab.errors import UserError
from noisylab.models.heads import head_of, trunk_of
from noisylab.models.outputs import outputs_for
from noisylab.output.console import console
from noisylab.run.data import crop_size_of
from noisylab.run.features.forms import EXACT, Form, fastest_form

log = logging.getLogger(__name__)
COMPARED = 8  # images on which a faster form must agree with float32
FEWEST_ACCELERATED = 200  # Fewer images are read before a faster form is ready.


class Extractor:
    """The features that the last linear layer of `network` is given."""

    def __init__(
        self, config: Config, dataset: Dataset, network: nn.Module, device: torch.device
    ) -> None:
        self.config, self.dataset, self.device = config, dataset, device
        self.frame = frame_for(crop_size_of(config), dataset.decoding)
        train = dataset.train
        rows = np.unique(np.linspace(0, len(train) - 1, COMPARED).astype(int))
        images = self.frame(torch.from_numpy(pixels_of(train.images, rows)).permute(0, 3, 1, 2))
        if (trunk := trunk_of(network, images[:1])) is None or head_of(network).bias is None:
            raise UserError(
                "Frozen features need a network that ends in a linear layer; "
                f"{config.model.name} does not."
            )
        how = config.model.model_dump(), train.images.shape[1:], dataset.decoding, self.frame
        weights = (tensor.float().numpy() for tensor in trunk.state_dict().values())
        self.identity = fingerprint(repr((how, trunk)).encode(), *weights)
        self.width, self.trunk = head_of(network).in_features, trunk.to(device)
        self.examples = images.to(device)

    def form_for(self, name: str) -> Form:
        if not self.config.accelerate or len(self.dataset.splits[name]) < FEWEST_ACCELERATED:
            return Form(EXACT, self.trunk)
        # Accuracy must be that of the saved model, which runs in float32.
        return fastest_form(self.trunk, self.examples, self.identity, exact=name != "train")

    def features(self, split: Split, form: Form, name: str) -> tuple[np.ndarray, dict[int, str]]:
        failures: dict[int, str] = {}
        announced = False

        def framed(images: Tensor) -> Tensor:
            return form.features(self.frame(images))

        def compute(rows: np.ndarray) -> list[bytes | None]:
            nonlocal announced
            if not announced:
                announced = True
                log.info("Reading the features of the %s images, in %s.", name, form.name)
            side = self.config.model.input_size
            outputs, failed = outputs_for(framed, split.images, self.device, side, rows)
            failures.update(failed)
            pairs = zip(rows, outputs.numpy(), strict=True)
            return [None if row in failed else own.tobytes() for row, own in pairs]

        contents = contents_of(split, self.dataset.folder)
        values = cached(f"features {self.identity} {form.name}", contents, compute)
        shown = {"console": console, "transient": True, "disable": not console.is_terminal}
        features = np.zeros((len(split), self.width), np.float32)
        for row, value in enumerate(track(values, "", len(split), **shown)):  # type: ignore[arg-type]
            if value is not None:
                features[row] = np.frombuffer(value, np.float32)
        return features, failures

    def as_features(self) -> Dataset:
        """The data set with each image as a row of one pixel's height, less the unreadable ones."""
        skipped, splits = dict(self.dataset.skipped), {}
        for name, split in self.dataset.splits.items():
            features, failures = self.features(split, self.form_for(name), name)
            splits[name] = replace(split, images=features[:, None, :, None])
            if failures and isinstance(split.images, ImageFiles):
                skipped |= {split.images.paths[row]: why for row, why in failures.items()}
                splits[name] = splits[name].take(np.delete(np.arange(len(split)), list(failures)))
        total = len(skipped) + sum(map(len, splits.values()))
        check_skipped(skipped, total, self.config.data.max_skipped)
        return replace(self.dataset, skipped=skipped, **splits)  # type: ignore[arg-type]
