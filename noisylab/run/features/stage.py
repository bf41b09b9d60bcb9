"""`model.frozen=true`: cached features replace the images, and only a head is trained."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from torch import Tensor, nn

from augment.callbacks import Augment
from augment.features import AugmentFeatures
from datamodules.dataset import Dataset, Split
from datamodules.module import NoisyDataModule
from lightning_modules.networks import Classifier, FeatureClassifier
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared
from noisylab.models import TrainedModel
from noisylab.models.typicality import ClassMeans, fit_class_means
from noisylab.output.tensors import load_tensors
from noisylab.plugins import is_plugin
from noisylab.run.devices import device_of
from noisylab.run.features.extraction import Extractor
from noisylab.run.stages import PixelStage, create_network, seed_network

log = logging.getLogger(__name__)


def feature_matrix(split: Split) -> Tensor:
    """A row of features for each sample."""
    return torch.from_numpy(np.asarray(split.images)).flatten(1)


def only_readable(data: Prepared, features: Dataset) -> Prepared:
    """`data` without the images that gave no features."""
    dataset = data.dataset
    if features.skipped == dataset.skipped:
        return data
    kept = {
        name: np.searchsorted(dataset.parts[name].ids, split.ids)
        for name, split in features.parts.items()
    }
    splits = {name: dataset.parts[name].take(rows) for name, rows in kept.items()}
    true_labels = None if data.true_labels is None else data.true_labels[kept["train"]]
    return replace(data, dataset=replace(features, **splits), true_labels=true_labels)  # type: ignore[arg-type]


class FeatureStage(PixelStage):
    """`features` is `data.dataset` with a row of features for each image that `backbone` read."""

    def __init__(
        self, config: Config, data: Prepared, features: Dataset, backbone: Classifier | None = None
    ) -> None:
        super().__init__(config, data)
        self.features, self.backbone = features, backbone

    @classmethod
    def extracted(
        cls, config: Config, data: Prepared, checkpoint: Path | None = None
    ) -> "FeatureStage":
        model = config.model
        if not (model.pretrained or model.weights or is_plugin(model.name)):
            log.warning(
                "The frozen %s has random weights. Name pretrained ones, as resnet50.a1_in1k "
                "does, or set model.weights.",
                model.name,
            )
        backbone = create_network(config, data.dataset, 0, resuming=bool(checkpoint)).eval()
        if checkpoint:
            backbone.load_state_dict(load_tensors(checkpoint)["model"]["weights"][0])
        features = Extractor(config, data.dataset, backbone, device_of(config)).as_features()
        return cls(config, only_readable(data, features), features, backbone.cpu())

    def with_features(self, features: Dataset) -> "FeatureStage":
        stage = copy.copy(self)
        stage.features = features
        return stage

    def networks(self, count: int) -> list[Classifier]:
        heads: list[Classifier] = []
        for number in range(count):
            seed_network(self.config, number)
            features = feature_matrix(self.features.train)
            heads.append(FeatureClassifier(features, len(self.features.classes)))
        return heads

    def precision(self, network: nn.Module, stored: str | None) -> Any:
        return self.config.trainer.precision or "32-true"

    def augmentations(self) -> list[Callback]:
        mean = feature_matrix(self.features.train).mean(0)
        return [
            AugmentFeatures(callback, mean) if isinstance(callback, Augment) else callback
            for callback in super().augmentations()
        ]

    def datamodule(self, processes: int) -> NoisyDataModule:
        return NoisyDataModule(self.features, self.config.data.batch_size, seed=self.config.seed)

    def model_of(self, networks: Sequence[Any] | nn.ModuleList) -> TrainedModel:
        """The mean of linear heads is one linear head, so the model needs the backbone once."""
        assert self.backbone is not None and self.backbone.head is not None
        heads = [network.unscaled() for network in networks]  # type: ignore[operator]
        mean = {key: torch.stack([head[key] for head in heads]).mean(0) for key in heads[0]}
        self.backbone.head.load_state_dict(mean)
        return super().model_of([self.backbone])

    def class_means(self, suggested: Tensor | None) -> ClassMeans:
        train = self.features.train
        labels, classes = torch.from_numpy(train.labels), len(self.features.classes)
        suggested = labels if suggested is None else suggested.cpu()
        return fit_class_means(feature_matrix(train), labels, suggested, classes)[0]
