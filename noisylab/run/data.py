"""From a config to the data that a run trains on: source, subset, noise, then any held-out part."""

import inspect
import logging
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.batch import generator
from datamodules.dataset import Dataset, fingerprint
from datamodules.discovery.listing import LAYOUT_KEYS, Choices
from datamodules.images import pixels_of
from datamodules.registry import SOURCES
from noisylab import plugins
from noisylab.config.checks import is_asked_for
from noisylab.config.data_presets import DataSummary, preset_of
from noisylab.config.resolving import method_class
from noisylab.config.schema import Config, noise_kind
from noisylab.errors import UserError
from noisylab.models.networks import pretrained_statistics
from noisylab.run.folder import RunFolder
from noisylab.run.holdout import split_up

log = logging.getLogger(__name__)
# Photos are stored at 8/7 of the size trained on, which leaves room to crop. Small ones are padded.
LARGEST_PADDED = 64
MOST_NAMED = 30  # classes or skipped images in the log


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset  # with the given training labels only
    true_labels: np.ndarray | None  # for measuring, where they are known
    held_out: tuple[str, ...]  # the splits that are parts of the noisy training set
    given: tuple[np.ndarray, np.ndarray]  # source rows and their labels, held-out ones included
    data_fingerprint: str

    @property
    def fingerprints(self) -> dict[str, str]:
        labels = fingerprint(*self.given)
        return {"data_fingerprint": self.data_fingerprint, "labels_fingerprint": labels}

    @cached_property
    def realised_noise_rate(self) -> float | None:
        if self.true_labels is None:
            return None
        return float((self.true_labels != self.dataset.train.labels).mean())


def crop_size_of(config: Config) -> int | None:
    size = config.data.size
    return size if size and size > LARGEST_PADDED else None


def choices_of(config: Config) -> Choices:
    return Choices(**config.data.model_dump(include=set(LAYOUT_KEYS)), version=config.version)


def load_source(config: Config, auditing: bool = False) -> Dataset:
    load, data = plugins.load(config.data.name, SOURCES), config.data
    side = math.ceil(crop * 8 / 7) if (crop := crop_size_of(config)) else data.size
    offered: dict[str, Any] = {
        "side": side,
        "max_skipped": data.max_skipped,
        "resident_gib": data.resident_gib,
    }
    offered["choices"] = replace(choices_of(config), auditing=auditing)
    offered["fit"] = data.fit or "crop"
    wanted = offered.keys() & inspect.signature(load).parameters
    options = {key: offered[key] for key in wanted}
    if plugins.is_plugin(data.name):
        options = plugins.checked_options(load, options | (data.options or {}), "data", 1)
    dataset = load(Path(data.root).expanduser(), **options)
    if not isinstance(dataset, Dataset):
        raise UserError(f"{data.name} must return a datamodules.dataset.Dataset.")
    return dataset


def noisy_labels(config: Config, source: Dataset) -> np.ndarray:
    noise, kind = config.noise, noise_kind(config.noise.kind)
    corrupt = plugins.load(kind.function, {})
    options = noise.model_dump(exclude={"kind", "seed", "options"}, exclude_none=True)
    if "path" in options:
        options["path"] = Path(options["path"]).expanduser()
    if plugins.is_plugin(noise.kind):
        options = plugins.checked_options(corrupt, options | (noise.options or {}), "noise", 2)
    elif "numbering" in kind.options:
        options["version"] = config.version
    # A copy, so that a function that writes into its input cannot change the true labels.
    own = replace(source, train=source.train.relabelled(source.train.labels.copy()))
    labels, classes = (
        np.asarray(corrupt(own, generator(noise.seed, 0, "noise"), **options)),
        len(source.classes),
    )
    if labels.shape != source.train.labels.shape or not np.isin(labels, range(classes)).all():
        raise UserError(f"{noise.kind} must return a class number below {classes} for each sample.")
    return labels.astype(np.int64)


def prepare(config: Config, folder: RunFolder | None = None, auditing: bool = False) -> Prepared:
    """Everything random here follows `noise.seed`, so that methods and seeds share their data.

    A run that has begun in `folder` keeps its hold-out.
    """
    source, seed = load_source(config, auditing), config.noise.seed
    data_fingerprint = source.fingerprint()
    for key, unused, reason in (
        ("holdout", source.test, "has a test set"),
        ("test_subset", not source.test, "has no test set"),
        ("validation", source.val, "has a validation set"),
    ):
        if unused and is_asked_for(config, key):
            raise UserError(f"data.{key} has no effect, since this data {reason}; leave it out.")
    if config.data.subset:
        part = source.train.sample(config.data.subset, generator(seed, 0, "subset"))
        source = replace(source, train=part)
    if config.data.imbalance > 1:
        draws, classes = generator(seed, 0, "imbalance"), len(source.classes)
        source = replace(
            source, train=source.train.long_tailed(config.data.imbalance, classes, draws)
        )
    if config.data.test_subset and source.test:
        part = source.test.sample(config.data.test_subset, generator(0, 0, "test subset"))
        source = replace(source, test=part)

    noisy = source.train.relabelled(noisy_labels(config, source))

    # An audit judges every label, and looks for copies in all splits at once.
    parts = {"train": noisy} if auditing else split_up(config, replace(source, train=noisy), folder)
    train, val, test = ((source.splits | parts).get(name) for name in ("train", "val", "test"))
    assert train is not None
    if config.trainer.patience and not val:
        raise UserError("trainer.patience needs validation images: set or raise data.validation.")
    true_labels = None
    if source.trusted or config.noise.kind != "none":
        true_labels = source.train.labels[np.searchsorted(noisy.ids, train.ids)]
    return Prepared(
        replace(source, train=train, val=val or None, test=test or None),
        true_labels,
        held_out=tuple(name for name in ("val", "test") if name not in source.splits),
        given=(noisy.ids, noisy.labels),
        data_fingerprint=data_fingerprint,
    )


def summary_of(config: Config, dataset: Dataset) -> DataSummary:
    images, preset = dataset.train.images, preset_of(config.data.name)
    # A published recipe keeps its own statistics, and so does a run of version 1.
    old = config.version == 1 and not method_class(config.method.name).frozen
    published = config.model.name == preset.settings.get("model.name") or old
    if preset.summary and (published or not config.model.pretrained):
        return preset.summary
    if config.model.pretrained:
        mean, std = pretrained_statistics(config.model.name, images.shape[3])
    else:
        rows = np.sort(generator(0, 0, "statistics").permutation(len(images))[:256])
        pixels = pixels_of(images, rows).reshape(-1, images.shape[3]) / 255
        mean, std = pixels.mean(0), pixels.std(0).clip(0.01)
    rounded = (tuple(np.round(values, 4).tolist()) for values in (mean, std))
    sizes = preset.summary or (len(dataset.classes), len(dataset.train))
    return DataSummary(sizes[0], sizes[1], *rounded)


def check_against(config: Config, dataset: Dataset) -> None:
    channels = dataset.train.images.shape[3]
    if not len(config.data.mean or ()) == len(config.data.std or ()) == channels:
        raise UserError(f"data.mean and data.std need {channels} value(s), one for each channel.")


def describe(config: Config, data: Prepared) -> None:
    dataset, noise = data.dataset, config.noise
    words = {
        "train": "training",
        "val": "noisy validation" if "val" in data.held_out else "validation",
        "test": "held-out" if "test" in data.held_out else "test",
    }
    sizes = ", ".join(f"{len(split):,} {words[name]}" for name, split in dataset.splits.items())
    log.info(f"Data: {dataset.origin}; {len(dataset.classes)} classes; {sizes} images.")
    if dataset.layout:
        log.info("Read as %s.", dataset.layout)
    if preset_of(config.data.name).summary is None:
        counts = np.bincount(data.given[1], minlength=len(dataset.classes)).tolist()
        named = [f"{name} ({count:,})" for name, count in zip(dataset.classes, counts, strict=True)]
        more = f", and {len(named) - MOST_NAMED:,} more" * (len(named) > MOST_NAMED)
        log.info("Classes, with their training labels: %s%s.", ", ".join(named[:MOST_NAMED]), more)
    if data.realised_noise_rate is not None:
        nominal = "" if noise.rate is None else f", nominal rate {noise.rate:.1%}"
        log.info(
            f"Noise: {noise.kind}{nominal}; {data.realised_noise_rate:.2%} of labels are wrong."
        )
    if "test" in data.held_out and dataset.test:
        log.info("There is no test set: accuracy is against the noisy labels of a held-out part.")
    for where, reason in list(dataset.skipped.items())[:MOST_NAMED]:
        log.warning("Skipping %s: %s", where, reason)
    for reason, count in Counter(dataset.ignored.values()).items():
        example = next(path for path, own in dataset.ignored.items() if own == reason)
        log.info("Leaving out %s%s: %s.", example, f" and {count - 1:,} more" * (count > 1), reason)
