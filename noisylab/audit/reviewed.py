"""The record of what a person has reviewed: a mark of an image's content and its approved label.

From the second review of an image on, its mark begins with their count, as `2x`. The page ties
each choice to that count, so that a choice which an export has applied is never applied again.
"""

import re
from pathlib import Path

from datamodules.dataset import Dataset
from datamodules.tables import TABLE_SUFFIXES, read_tables
from noisylab.config.schema import Config

COLUMN = "reviewed"
# Beside class folders, these hold what a list would. Release 0.2.0 wrote the second.
RECORDS = "details.csv", "reviewed.csv"
COUNTED = re.compile(r"(?:([0-9]{1,6})x)?(.*)", re.DOTALL)


def mark(content: str, label: str) -> str:
    """The review page writes the same."""
    return f"{content}:{label}"


def marks_in(config: Config, dataset: Dataset) -> dict[str, int]:
    """Each mark, with the number of reviews that led to it."""
    cells = [row.cell(COLUMN) for row in dataset.listed or () if row]
    files = [Path(config.noise.path).expanduser()] if config.noise.path else []
    for file in files + [dataset.folder / name for name in RECORDS if dataset.folder]:
        if file.is_file() and file.suffix.lower() in TABLE_SUFFIXES:
            for table in read_tables(file, lambda names: COLUMN in names):
                if (column := table.find(COLUMN)) is not None:
                    cells += table.column(column)
    matches = filter(None, map(COUNTED.fullmatch, filter(None, cells)))
    return dict(sorted((match[2], int(match[1] or 1)) for match in matches))
