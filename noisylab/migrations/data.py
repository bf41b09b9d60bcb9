"""The data of an old run, which stored no manifest and so must be read once more as it was."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.dataset import Dataset, Split
from datamodules.decoding import Decoding
from datamodules.errors import DataError
from datamodules.manifest import DataChanged
from datamodules.tables import read_table
from noisylab.config.schema import Config
from noisylab.data.holdout import by_content, by_label, shares_of, with_copies
from noisylab.data.preparation import HoldOut, Prepared, noisy_labels, prepared_from
from noisylab.data.source import load_source
from noisylab.errors import UserError
from noisylab.migrations import version1_readers, version2_readers
from noisylab.output.formats import HOLDOUT


def readings(version: int, config: Config, hold_out: HoldOut) -> Iterator[Prepared]:
    """What that version may have read. A reader that changes leaves its old self in this package.

    Today's reading comes last, since its errors are those that the user should see.
    """
    if version == 1:
        source = version1_readers.load(config)
        yield prepared_from(config, source, version1_readers.given_labels, hold_out)
        return
    for source in version2_readers.other_readings(config) if config.data.name == "folder" else ():
        # A reading that is not the run's may not fit its noise or its hold-out.
        with suppress(DataError, UserError):
            yield prepared_from(config, source, noisy_labels, hold_out)
    source = load_source(config)
    # A model of arrays squeezed the files that it was later asked about.
    source = replace(source, decoding=source.decoding or Decoding("squeeze"))
    yield prepared_from(config, source, noisy_labels, hold_out)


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
    for data in readings(record["readers"], config, hold_out):
        changed = [key for key, value in data.fingerprints.items() if record[key] != value]
        if not changed:
            return data
    raise DataChanged(f"The {changed[0].replace('_', ' ')} is another.")
