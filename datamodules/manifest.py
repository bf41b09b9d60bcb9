"""A manifest: every sample of a run with its label and split, as plain values that JSON can hold.

A run's data is put together again from it, so no folder or list is interpreted a second time.
"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.content import contents_of, file_contents
from datamodules.dataset import Dataset, Split
from datamodules.decoding import Decoding
from datamodules.discovery.listing import Columns, Listed
from datamodules.errors import DataError, first_few
from datamodules.images import ImageFiles, PackedPaths
from datamodules.sources.folder import decoded

Manifest = dict[str, Any]
ARRAYS = ("ids", "labels", "groups", "copies")
DESCRIPTION = ("classes", "trusted", "origin", "layout", "skipped", "ignored", "source_size")


class DataChanged(DataError):
    """The images or labels are no longer those that a run began with."""


def manifest_of(dataset: Dataset, with_files: bool) -> Manifest:
    """`with_files` adds each image's path and content hash, which then stand in for the source."""
    splits = {}
    for name, split in dataset.splits.items():
        arrays = {key: getattr(split, key) for key in ARRAYS}
        splits[name] = {key: array.tolist() for key, array in arrays.items() if array is not None}
        if with_files:
            splits[name]["paths"] = list(split.paths or ())
            splits[name]["contents"] = contents_of(split, dataset.folder)
    manifest = {key: getattr(dataset, key) for key in DESCRIPTION}
    manifest |= {"decoding": dataset.decoding and asdict(dataset.decoding), "splits": splits}
    if dataset.votes:
        manifest["votes"] = dataset.votes
    if dataset.listed:
        headers = list(dict.fromkeys(row.columns for row in dataset.listed if row))
        rows = [row and (headers.index(row.columns), row.cells) for row in dataset.listed]
        manifest["lists"] = {"headers": headers, "rows": rows}
    return manifest


def arrays_of(samples: dict[str, Any]) -> dict[str, Any]:
    return {key: np.array(samples[key], np.int64) for key in ARRAYS if key in samples}


def described(manifest: Manifest) -> dict[str, Any]:
    decoding = manifest["decoding"] and Decoding(**manifest["decoding"])
    return {key: manifest[key] for key in DESCRIPTION} | {"decoding": decoding}


def from_source(manifest: Manifest, source: Dataset, held_out: tuple[str, ...]) -> Dataset:
    """The manifest's samples, picked from `source`. `held_out` ones are in its training set."""
    splits: dict[str, Any] = {"val": None, "test": None}
    for name, samples in manifest["splits"].items():
        parent, arrays = source.splits["train" if name in held_out else name], arrays_of(samples)
        # Taking all rows would copy every image for nothing.
        if len(arrays["ids"]) < len(parent):
            parent = parent.take(np.searchsorted(parent.ids, arrays["ids"]))
        splits[name] = replace(parent, **arrays)
    return replace(source, **splits, **described(manifest))


def check_files(manifest: Manifest, folder: Path) -> None:
    changed = []
    for samples in manifest["splits"].values():
        now = file_contents(folder, samples["paths"])
        files = zip(samples["paths"], samples["contents"], now, strict=True)
        changed += [path for path, stored, current in files if stored != current]
    if changed:
        raise DataChanged(f"These files were edited, moved or deleted:{first_few(changed)}")


def from_files(manifest: Manifest, folder: Path, side: int, resident_gib: float) -> Dataset:
    """The manifest's files under `folder`, which `check_files` has found unchanged."""
    description, splits = described(manifest), dict[str, Any]()
    for name, samples in manifest["splits"].items():
        paths = PackedPaths(samples["paths"])
        files = ImageFiles(folder, paths, (side, side), description["decoding"])
        splits[name] = Split(files, paths=paths, **arrays_of(samples))
    if sum(np.prod(split.images.shape) for split in splits.values()) <= resident_gib * 2**30:
        read = {name: decoded(split.images) for name, split in splits.items()}
        # Only a streamed run lists unreadable files, and it must go on skipping them as it did.
        if not any(failures for _, failures in read.values()):
            splits = {name: replace(splits[name], images=read[name][0]) for name in splits}
    votes: Any = [tuple(map(tuple, ballot)) for ballot in manifest.get("votes", ())] or None
    return Dataset(
        **splits, **description, folder=folder, listed=listed_rows(manifest), votes=votes
    )


def listed_rows(manifest: Manifest) -> list[Listed | None] | None:
    if "lists" not in manifest:
        return None
    headers = [
        Columns(tuple(names), path, tuple(labels), *places)
        for names, path, labels, *places in manifest["lists"]["headers"]
    ]
    return [row and Listed(headers[row[0]], row[1]) for row in manifest["lists"]["rows"]]
