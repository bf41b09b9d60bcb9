"""The record of what a person has reviewed: a mark of an image's content and its approved label."""

from collections.abc import Iterable
from pathlib import Path

from datamodules.dataset import Dataset
from datamodules.discovery.listing import Listed
from datamodules.tables import TABLE_SUFFIXES, read_tables
from noisylab.config.schema import Config

COLUMN = "reviewed"
RECORD = "reviewed.csv"  # beside class folders, which have no list


def mark(content: str, label: str) -> str:
    """The review page writes the same."""
    return f"{content}:{label}"


def marks_of(rows: Iterable[Listed | None]) -> set[str]:
    listed = (row for row in rows if row and COLUMN in row.columns.names)
    return {row.cells[row.columns.names.index(COLUMN)] for row in listed} - {""}


def marks_in(config: Config, dataset: Dataset) -> set[str]:
    marks = marks_of(dataset.listed or ())
    files = [Path(config.noise.path).expanduser()] if config.noise.path else []
    for file in files + ([dataset.folder / RECORD] if dataset.folder else []):
        if file.is_file() and file.suffix.lower() in TABLE_SUFFIXES:
            for table in read_tables(file, lambda names: COLUMN in names):
                if (column := table.find(COLUMN)) is not None:
                    marks |= set(table.column(column))
    return marks
