"""Loading the data set that a config names, with the labels that it comes with."""

import inspect
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.batch import generator
from datamodules.dataset import Dataset
from datamodules.discovery.listing import LAYOUT_KEYS, Choices
from datamodules.registry import SOURCES
from noisylab import plugins
from noisylab.config.data_presets import LARGEST_PADDED
from noisylab.config.schema import Config
from noisylab.errors import UserError


def crop_size_of(config: Config) -> int | None:
    size = config.data.size
    return size if size and size > LARGEST_PADDED else None


def stored_side(config: Config) -> int | None:
    """The side that image files are decoded to."""
    return math.ceil(crop * 8 / 7) if (crop := crop_size_of(config)) else config.data.size


def root_of(config: Config) -> Path:
    return Path(config.data.root).expanduser()


def load_source(config: Config, auditing: bool = False) -> Dataset:
    load, data = plugins.load(config.data.name, SOURCES), config.data
    offered: dict[str, Any] = {
        "side": stored_side(config),
        "max_skipped": data.max_skipped,
        "resident_gib": data.resident_gib,
        "choices": Choices(**data.model_dump(include=set(LAYOUT_KEYS)), auditing=auditing),
        "fit": data.fit or "crop",
    }
    options = {key: offered[key] for key in offered.keys() & inspect.signature(load).parameters}
    if plugins.is_plugin(data.name):
        options = plugins.checked_options(load, options | (data.options or {}), "data", 1)
    dataset = load(root_of(config), **options)
    if not isinstance(dataset, Dataset):
        raise UserError(f"{data.name} must return a datamodules.dataset.Dataset.")
    return dataset


def subsampled(config: Config, source: Dataset) -> Dataset:
    """The draws follow `noise.seed`, so that methods and seeds share their data."""
    data, seed, train, test = config.data, config.noise.seed, source.train, source.test
    if data.subset:
        train = train.sample(data.subset, generator(seed, 0, "subset"))
    if data.imbalance > 1:
        draws = generator(seed, 0, "imbalance")
        train = train.long_tailed(data.imbalance, len(source.classes), draws)
    if data.test_subset and test:
        test = test.sample(data.test_subset, generator(0, 0, "test subset"))
    return replace(source, train=train, test=test)
