"""The parts of a training set that stand in for a missing test or validation set."""

from dataclasses import replace

import numpy as np

from datamodules.batch import generator
from datamodules.dataset import Dataset, Split
from datamodules.holdout import held_out
from noisylab.config.data_presets import preset_of
from noisylab.config.schema import Config
from noisylab.errors import UserError

KEYS = {"test": "holdout", "val": "validation"}


def shares_of(config: Config, source: Dataset) -> dict[str, float]:
    """For each split that `source` lacks, the share of the training set that stands in for it."""
    shares = {name: getattr(config.data, key) for name, key in KEYS.items()}
    return {name: share for name, share in shares.items() if share and name not in source.splits}


def with_copies(dataset: Dataset) -> tuple[Split, list[str]]:
    """The training split with its groups of copies, and the content hash of each image."""
    from datamodules.copies.groups import Pictures

    copies = Pictures(dataset, [dataset.train]).copies()
    return replace(dataset.train, copies=copies.groups), copies.contents


def by_label(config: Config, train: Split, shares: dict[str, float]) -> dict[str, Split]:
    """A share of each class."""
    parts = {}
    for name, share in shares.items():
        train, parts[name] = train.hold_out(share, generator(config.noise.seed, 0, KEYS[name]))
    return parts | {"train": train}


def by_content(config: Config, source: Dataset, shares: dict[str, float]) -> dict[str, Split]:
    """Whole groups and sets of copies, chosen by what the images are and not by their labels."""
    train, contents = with_copies(source)
    parts, hashes = {}, np.array(contents)
    for name, share in shares.items():
        held = held_out(train, hashes.tolist(), share, f"{config.noise.seed} {name}")
        if round(share * len(train)) > 1 and not held.any():
            raise UserError(
                "No images can be held out: each group, or set of copies, is too large or holds "
                f"all of a class. Give the data a {name} split, or set data.{KEYS[name]}=0."
            )
        parts[name], train = train.take(np.flatnonzero(held)), train.take(np.flatnonzero(~held))
        hashes = hashes[~held]
    return parts | {"train": train}


def split_up(config: Config, source: Dataset) -> dict[str, Split]:
    """The training split, and the parts that it gives up."""
    shares = shares_of(config, source)
    if preset_of(config.data.name).summary is not None:
        return by_label(config, source.train, shares)
    # Methods on frozen features keep copies in one fold, so they need them without a hold-out too.
    if shares or config.model.frozen:
        return by_content(config, source, shares)
    return {"train": source.train}


def halves_for_search(config: Config, dataset: Dataset, share: float) -> tuple[Split, Split]:
    """The rest, and the `share` that candidates are judged on."""
    if preset_of(config.data.name).summary is not None:
        return dataset.train.hold_out(share, generator(config.seed, 0, "search"))
    train, contents = with_copies(dataset)
    held = held_out(train, contents, share, f"{config.seed} search")
    return train.take(np.flatnonzero(~held)), train.take(np.flatnonzero(held))
