"""What a method that learns from frozen features is given, and how its model is put together."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from datamodules.dataset import Split
from lightning_modules.networks import FeatureClassifier
from noisylab.config.schema import Config
from noisylab.models.heads import head_of
from noisylab.models.typicality import ClassMeans, fit_class_means
from noisylab.run.assembly import create_network
from noisylab.run.data import Prepared
from noisylab.run.features.extraction import Extractor


def rows_of(split: Split) -> torch.Tensor:
    return torch.from_numpy(np.asarray(split.images)).flatten(1)


class Frozen:
    """`features` has a row for each image of `data`, which leaves out the unreadable ones."""

    def __init__(self, config: Config, data: Prepared, device: torch.device) -> None:
        dataset = data.dataset
        self.network = create_network(config, dataset, 0).eval()
        self.features = Extractor(config, dataset, self.network, device).as_features()
        kept = {
            name: np.searchsorted(dataset.splits[name].ids, split.ids)
            for name, split in self.features.splits.items()
        }
        if self.features.skipped != dataset.skipped:
            splits = {name: dataset.splits[name].take(rows) for name, rows in kept.items()}
            dataset = replace(self.features, **splits)  # type: ignore[arg-type]
        true_labels = None if data.true_labels is None else data.true_labels[kept["train"]]
        self.data = replace(data, dataset=dataset, true_labels=true_labels)

    def head(self) -> FeatureClassifier:
        return FeatureClassifier(rows_of(self.features.train), len(self.features.classes))

    def class_means(self, labels: torch.Tensor | None) -> ClassMeans:
        train = self.features.train
        own = torch.from_numpy(train.labels) if labels is None else labels.cpu()
        return fit_class_means(rows_of(train), own, len(self.features.classes))[0]

    def with_head(self, head: nn.Module) -> nn.Module:
        head_of(self.network).load_state_dict(head.unscaled())
        return self.network
