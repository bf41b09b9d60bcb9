"""The table that every layout is read into, and the choices that steer the reading."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import NamedTuple

from datamodules.errors import DataError

NO_LABEL = "it has no label"
# A review's export has this column, with the label that each relabelled image had before.
ORIGINAL_LABEL = "original_label"


@dataclass(frozen=True)
class Choices:
    """Each settles one ambiguity, and is a key under `data`."""

    layout: str | None = None
    class_level: int | None = None
    sheet: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    annotator_column: str | None = None
    image_folder: str | None = None
    encoding: str | None = None
    minus_one: str | None = None
    several_tags: str | None = None
    # An audit reports the contradictions that would stop training.
    auditing: bool = False


class Columns(NamedTuple):
    """A list's header, and the places in it that noisylab reads."""

    names: tuple[str, ...]
    path: int
    labels: tuple[int, ...]  # several if they are one-hot
    split: int | None
    annotator: int | None = None


class Listed(NamedTuple):
    columns: Columns
    cells: list[str]

    def cell(self, column: str) -> str:
        names = self.columns.names
        return self.cells[names.index(column)] if column in names else ""


Votes = tuple[tuple[str, str], ...]  # of one image: each an annotator and their label


class Entry(NamedTuple):
    path: str  # relative to the listing's folder, unless the list gave an absolute one
    label: str  # empty if it has none
    split: str
    where: str  # for messages
    group: str = ""
    listed: Listed | None = None
    votes: Votes = ()


@dataclass
class Listing:
    folder: Path
    layout: str = ""  # what was understood, in words
    entries: list[Entry] = field(default_factory=list)
    unlabelled: list[Entry] = field(default_factory=list)
    missing: list[Entry] = field(default_factory=list)  # rows without a file, and without a label
    # By path, why an image that was meant to be used cannot be. These count towards the limit.
    skipped: dict[str, str] = field(default_factory=dict)
    # By path, why a file is no part of the data.
    ignored: dict[str, str] = field(default_factory=dict)


class NoClasses(DataError):
    """There is nothing to learn. An audit can still look for copies in `listing`."""

    def __init__(self, message: str, listing: Listing) -> None:
        super().__init__(message)
        self.listing = listing

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """A grid's worker sends its error to the parent, which needs only the message."""
        return DataError, (str(self),)


LAYOUT_KEYS = tuple(choice.name for choice in fields(Choices) if choice.default is None)
