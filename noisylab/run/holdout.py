"""The parts of a training set that stand in for a missing test or validation set."""

from dataclasses import replace

import numpy as np

from datamodules.batch import generator
from datamodules.dataset import Dataset, Split
from datamodules.holdout import held_out
from datamodules.tables import read_table
from noisylab.config.data_presets import preset_of
from noisylab.config.resolving import method_class
from noisylab.config.schema import Config
from noisylab.errors import UserError
from noisylab.output.files import write_csv
from noisylab.output.formats import HOLDOUT, IDENTITY
from noisylab.run.folder import RunFolder

KEYS = {"test": "holdout", "val": "validation"}


def follows_content(config: Config) -> bool:
    return preset_of(config.data.name).summary is None and config.version > 1


def with_copies(dataset: Dataset) -> tuple[Split, list[str]]:
    """The training split, and the content of each image."""
    from datamodules.copies.groups import Pictures

    copies = Pictures(dataset, [dataset.train]).copies()
    return replace(dataset.train, copies=copies.groups), copies.contents


def halves_for_search(config: Config, dataset: Dataset, share: float) -> tuple[Split, Split]:
    """The rest, and the `share` that candidates are judged on."""
    if not follows_content(config):
        return dataset.train.hold_out(share, generator(config.seed, 0, "search"))
    train, contents = with_copies(dataset)
    held = held_out(train, contents, share, f"{config.seed} search")
    return train.take(np.flatnonzero(~held)), train.take(np.flatnonzero(held))


def by_label(config: Config, train: Split, shares: dict[str, float]) -> dict[str, Split]:
    """A share of each class: for the benchmarks, and for runs that began before `by_content`."""
    parts = {}
    for name, share in shares.items():
        train, parts[name] = train.hold_out(share, generator(config.noise.seed, 0, KEYS[name]))
    return parts | {"train": train}


def by_content(
    config: Config, train: Split, contents: list[str], shares: dict[str, float]
) -> dict[str, Split]:
    parts, names = {}, np.array(contents)
    for name, share in shares.items():
        held = held_out(train, names.tolist(), share, f"{config.noise.seed} {name}")
        if round(share * len(train)) > 1 and not held.any():
            raise UserError(
                "No images can be held out: each group, or set of copies, is too large or holds "
                f"all of a class. Give the data a {name} split, or set data.{KEYS[name]}=0."
            )
        parts[name], train = (train.take(np.flatnonzero(own)) for own in (held, ~held))
        names = names[~held]
    return parts | {"train": train}


def as_stored(train: Split, folder: RunFolder, shares: dict[str, float]) -> dict[str, Split]:
    rows = [row for _, row in read_table(folder / HOLDOUT, ("index", "split"))]
    stored = {row["index"]: row["split"] for row in rows}
    names = np.array([stored.get(str(index), "train") for index in train.ids.tolist()])
    return {name: train.take(np.flatnonzero(names == name)) for name in (*shares, "train")}


def split_up(config: Config, source: Dataset, folder: RunFolder | None) -> dict[str, Split]:
    """The training split, and the parts that it gives up. `folder` may hold a run's own choice."""
    train, data = source.train, config.data
    shares = {name: getattr(data, key) for name, key in KEYS.items() if name not in source.splits}
    shares = {name: share for name, share in shares.items() if share}
    identity = folder and folder.versioned(IDENTITY)
    if not follows_content(config) or (identity and not identity.get("holdout_by_content")):
        return by_label(config, train, shares)
    if not (shares or method_class(config.method.name).frozen):
        return {"train": train}
    train, contents = with_copies(source)
    if folder and identity and (folder / HOLDOUT).exists():
        return as_stored(train, folder, shares)
    return by_content(config, train, contents, shares)


def write_holdout(folder: RunFolder, dataset: Dataset, names: tuple[str, ...]) -> None:
    """A library's new version could group other copies, and must not move a run's hold-out."""
    rows = [
        (index, path, name)
        for name, split in dataset.splits.items()
        if name in names
        for index, path in zip(split.ids.tolist(), split.paths or [""] * len(split), strict=True)
    ]
    write_csv(folder / HOLDOUT, ("index", "path", "split"), rows)
