"""The data of an old run, which stored no manifest and so must be read once more as it was."""

from pathlib import Path
from typing import Any

import numpy as np

from datamodules.dataset import Dataset, Split
from datamodules.manifest import DataChanged
from datamodules.tables import read_table
from noisylab.config.schema import Config
from noisylab.data.holdout import by_content, by_label, shares_of, with_copies
from noisylab.data.preparation import HoldOut, Prepared, noisy_labels, prepared_from
from noisylab.data.source import load_source
from noisylab.migrations import version1_readers
from noisylab.output.formats import HOLDOUT


def read_as(version: int, config: Config, hold_out: HoldOut) -> Prepared:
    """Today's readers are version 2's. One that changes leaves its old self in this package."""
    if version > 1:
        return prepared_from(config, load_source(config), noisy_labels, hold_out)
    source = version1_readers.load(config)
    return prepared_from(config, source, version1_readers.given_labels, hold_out)


def hold_out_by_label(config: Config, source: Dataset) -> dict[str, Split]:
    return by_label(config, source.train, shares_of(config, source))


def migrated_data(config: Config, record: dict[str, Any], folder: Path) -> Prepared:
    def as_listed(config: Config, source: Dataset) -> dict[str, Split]:
        shares = shares_of(config, source)
        if not (folder / HOLDOUT).exists():
            return by_content(config, source, shares)
        train, _ = with_copies(source)
        rows = (row for _, row in read_table(folder / HOLDOUT, ("index", "split")))
        listed = {row["index"]: row["split"] for row in rows}
        names = np.array([listed.get(str(index), "train") for index in train.ids.tolist()])
        return {name: train.take(np.flatnonzero(names == name)) for name in (*shares, "train")}

    hold_out = as_listed if record.get("holdout_by_content") else hold_out_by_label
    data = read_as(record["readers"], config, hold_out)
    for key, fingerprint in data.fingerprints.items():
        if record[key] != fingerprint:
            raise DataChanged(f"The {key.replace('_', ' ')} is another.")
    return data
