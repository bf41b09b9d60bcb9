"""The table that every layout is read into, and the choices that steer the reading."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import NamedTuple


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
    image_folder: str | None = None
    # An audit reports the contradictions that would stop training.
    auditing: bool = False


class Columns(NamedTuple):
    """A list's header, and the places in it that noisylab reads."""

    names: tuple[str, ...]
    path: int
    labels: tuple[int, ...]  # several if they are one-hot
    split: int | None


class Listed(NamedTuple):
    columns: Columns
    cells: list[str]


class Entry(NamedTuple):
    path: str  # relative to the listing's folder, unless the list gave an absolute one
    label: str
    split: str
    where: str  # for messages
    group: str = ""
    listed: Listed | None = None


@dataclass
class Listing:
    folder: Path
    layout: str = ""  # what was understood, in words
    entries: list[Entry] = field(default_factory=list)
    # By path, why an image that was meant to be used cannot be. These count towards the limit.
    skipped: dict[str, str] = field(default_factory=dict)
    # By path, why a file is no part of the data.
    ignored: dict[str, str] = field(default_factory=dict)


LAYOUT_KEYS = tuple(choice.name for choice in fields(Choices) if choice.default is None)
