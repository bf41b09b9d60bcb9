"""A data set as a source gives it: images and labels by split, before any noise."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.decoding import Decoding
from datamodules.discovery.listing import ORIGINAL_LABEL, Listed, Votes
from datamodules.images import ImageFiles, PackedPaths

NO_CLASS = -1


@dataclass(frozen=True)
class Split:
    """`images` is uint8 NHWC in memory, or files to stream. `ids` are rows in the source.

    Samples that share a number in `groups` (a patient, a video) or in `copies` are not independent.
    """

    images: np.ndarray | ImageFiles
    labels: np.ndarray
    ids: np.ndarray
    paths: PackedPaths | None = None
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None

    @classmethod
    def of(cls, images: np.ndarray | ImageFiles, labels: np.ndarray) -> "Split":
        paths = images.paths if isinstance(images, ImageFiles) else None
        return cls(images, np.asarray(labels, np.int64), np.arange(len(labels)), paths)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Split":
        images = self.images[rows]
        if isinstance(images, ImageFiles):
            paths: PackedPaths | None = images.paths
        else:
            paths = None if self.paths is None else self.paths.take(rows)
        groups, copies = (
            None if numbers is None else numbers[rows] for numbers in (self.groups, self.copies)
        )
        return Split(images, self.labels[rows], self.ids[rows], paths, groups, copies)

    def sample(self, size: int, generator: np.random.Generator) -> "Split":
        return self.take(np.sort(generator.permutation(len(self))[:size]))

    def hold_out(self, share: float, generator: np.random.Generator) -> tuple["Split", "Split"]:
        """The rest, and `share` of each class. Every class keeps at least one sample."""
        held = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            rows = generator.permutation(np.flatnonzero(self.labels == label))
            held[rows[: min(len(rows) - 1, round(share * len(rows)))]] = True
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def long_tailed(self, ratio: float, classes: int, generator: np.random.Generator) -> "Split":
        """Classes shrink exponentially, to 1 / `ratio` of the first (Cui et al., 2019)."""
        members = [generator.permutation(np.flatnonzero(self.labels == c)) for c in range(classes)]
        sizes = len(members[0]) * ratio ** -np.linspace(0, 1, classes)
        kept = [rows[: max(1, int(size + 1e-6))] for rows, size in zip(members, sizes, strict=True)]
        return self.take(np.sort(np.concatenate(kept)))

    @staticmethod
    def joined(parts: Sequence["Split"]) -> "Split":
        """Parts of one split as that split again, in the order of their ids."""

        def stacked(field: str) -> Any:
            values = [getattr(part, field) for part in parts]
            return None if values[0] is None else np.concatenate(values)

        first, paths = parts[0], None
        if first.paths is not None:
            paths = PackedPaths(path for part in parts for path in part.paths or ())
        streamed = isinstance(first.images, ImageFiles)
        images = replace(first.images, paths=paths) if streamed else stacked("images")  # type: ignore[type-var]
        whole = Split(
            images, stacked("labels"), stacked("ids"), paths, stacked("groups"), stacked("copies")
        )
        return whole.take(whole.ids.argsort())

    def identity(self) -> np.ndarray:
        """The pixels, or the paths of images that are not in memory."""
        images = self.images
        return images.paths.text.numpy() if isinstance(images, ImageFiles) else images

    def relabelled(self, labels: np.ndarray) -> "Split":
        return replace(self, labels=labels)


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: Split
    test: Split | None = None
    val: Split | None = None
    trusted: bool = False  # the training labels are known to be true
    origin: str = ""  # where it was read from, in words
    layout: str = ""  # how a user's files were understood, in words
    decoding: Decoding | None = None  # of image files
    folder: Path | None = None  # what the paths of the splits are relative to
    skipped: dict[str, str] = field(default_factory=dict)  # path or line: why it was left out
    ignored: dict[str, str] = field(default_factory=dict)  # files that are no part of the data
    stamp: str = ""  # changes when files that are not held in memory change
    listed: list[Listed | None] | None = None  # by id: each sample's row of its list
    source_size: int = 0  # training samples in the source, before any subset is taken
    votes: list[Votes] | None = None  # by id, where a list names annotators
    # Only an audit reads the images that have no label. Their labels are `NO_CLASS`.
    unlabelled: Split | None = None
    split_of_unlabelled: dict[int, str] = field(default_factory=dict)  # by id

    def __post_init__(self) -> None:
        object.__setattr__(self, "source_size", self.source_size or int(self.train.ids.max()) + 1)

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "val": self.val, "test": self.test}
        return {name: split for name, split in named.items() if split}

    @property
    def parts(self) -> dict[str, Split]:
        """The splits, and then any unlabelled images."""
        return self.splits | ({"unlabelled": self.unlabelled} if self.unlabelled else {})

    def edited_labels(self, split: Split | None) -> int:
        """How many labels of `split` a review has changed."""
        rows = (self.listed[id_] for id_ in split.ids.tolist()) if split and self.listed else ()
        return sum(bool(row and row.cell(ORIGINAL_LABEL)) for row in rows)

    def fingerprint(self) -> str:
        """Identifies the images and the source's labels."""
        parts: list[np.ndarray | bytes] = [self.stamp.encode(), repr(self.classes).encode()]
        for split in self.splits.values():
            parts += [split.identity(), split.labels, b"" if split.groups is None else split.groups]
        return fingerprint(*parts)


def fingerprint(*parts: np.ndarray | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return digest.hexdigest()[:16]
