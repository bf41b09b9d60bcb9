"""The data of a new run: its source, any subset, the noise, and then any held-out parts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from datamodules.batch import generator
from datamodules.dataset import Dataset, Split, fingerprint
from noisylab import plugins
from noisylab.config.checks import is_asked_for
from noisylab.config.schema import Config, noise_kind
from noisylab.data.holdout import split_up
from noisylab.data.source import load_source, subsampled
from noisylab.errors import UserError

Corrupt = Callable[[Config, Dataset], np.ndarray]
HoldOut = Callable[[Config, Dataset], dict[str, Split]]


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset  # with the given training labels only
    true_labels: np.ndarray | None  # for measuring, where they are known
    held_out: tuple[str, ...]  # the splits that are parts of the noisy training set
    fingerprints: dict[str, str]  # of the source, and of the given labels

    @property
    def training_parts(self) -> list[Split]:
        splits = self.dataset.splits
        return [splits[name] for name in ("train", *self.held_out) if name in splits]

    @property
    def given_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The source's rows and their labels, held-out ones included."""
        ids = np.concatenate([part.ids for part in self.training_parts])
        labels = np.concatenate([part.labels for part in self.training_parts])
        return np.sort(ids), labels[ids.argsort()]

    @cached_property
    def realised_noise_rate(self) -> float | None:
        if self.true_labels is None:
            return None
        return float((self.true_labels != self.dataset.train.labels).mean())

    def with_nothing_held_out(self) -> "Prepared":
        train, gone = Split.joined(self.training_parts), dict.fromkeys(self.held_out)
        dataset = replace(self.dataset, train=train, **gone)  # type: ignore[arg-type]
        return Prepared(dataset, None, (), self.fingerprints)


def noisy_labels(config: Config, source: Dataset) -> np.ndarray:
    noise, classes = config.noise, len(source.classes)
    corrupt = plugins.load(noise_kind(noise.kind).function, {})
    options = noise.model_dump(exclude={"kind", "seed", "options"}, exclude_none=True)
    if "path" in options:
        options["path"] = Path(options["path"]).expanduser()
    if plugins.is_plugin(noise.kind):
        options = plugins.checked_options(corrupt, options | (noise.options or {}), "noise", 2)
    # It gets a copy, so that a function that writes into its input cannot change the true labels.
    copy = replace(source, train=source.train.relabelled(source.train.labels.copy()))
    labels = np.asarray(corrupt(copy, generator(noise.seed, 0, "noise"), **options))
    if labels.shape != source.train.labels.shape or not np.isin(labels, range(classes)).all():
        raise UserError(f"{noise.kind} must return a class number below {classes} for each sample.")
    return labels.astype(np.int64)


def no_hold_out(config: Config, source: Dataset) -> dict[str, Split]:
    return {"train": source.train}


def prepared_from(
    config: Config, whole: Dataset, corrupt: Corrupt = noisy_labels, hold_out: HoldOut = split_up
) -> Prepared:
    source = subsampled(config, whole)
    noisy = source.train.relabelled(corrupt(config, source))
    splits = source.splits | hold_out(config, replace(source, train=noisy))
    train, true_labels = splits["train"], None
    if source.trusted or config.noise.kind != "none":
        true_labels = source.train.labels[np.searchsorted(noisy.ids, train.ids)]
    return Prepared(
        replace(
            source, train=train, val=splits.get("val") or None, test=splits.get("test") or None
        ),
        true_labels,
        held_out=tuple(name for name in ("val", "test") if name not in source.splits),
        fingerprints={
            "data_fingerprint": whole.fingerprint(),
            "labels_fingerprint": fingerprint(noisy.ids, noisy.labels),
        },
    )


def prepare(config: Config, auditing: bool = False) -> Prepared:
    """An audit judges every label and looks for copies in all splits, so it holds nothing out."""
    source = load_source(config, auditing)
    for key, unused, reason in (
        ("holdout", source.test, "has a test set"),
        ("test_subset", not source.test, "has no test set"),
        ("validation", source.val, "has a validation set"),
    ):
        if unused and is_asked_for(config, key):
            raise UserError(f"data.{key} has no effect, since this data {reason}; leave it out.")
    data = prepared_from(config, source, hold_out=no_hold_out if auditing else split_up)
    if config.trainer.patience and not data.dataset.val:
        raise UserError("trainer.patience needs validation images: set or raise data.validation.")
    return data
