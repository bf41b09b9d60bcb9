"""How version 1 read a user's folders, lists and label files, where today's readers differ."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from datamodules.dataset import Dataset
from datamodules.decoding import Decoding
from datamodules.discovery.files import IMAGE_SUFFIXES, files_under
from datamodules.discovery.listing import Entry, Listing
from datamodules.discovery.names import normalize_nfc
from datamodules.discovery.paths import Finder
from datamodules.discovery.usable import drop_missing
from datamodules.errors import DataError
from datamodules.label_files import from_table
from datamodules.manifest import DataChanged
from datamodules.sources.folder import from_listing
from datamodules.tables import read_tables
from noisylab.config.schema import Config
from noisylab.data.preparation import noisy_labels
from noisylab.data.source import load_source, root_of, stored_side

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
SUFFIXES = tuple(set(IMAGE_SUFFIXES) - {".dcm", ".dicom"})


def from_folders(root: Path) -> Listing:
    """The first folder is the class, or the second if the first names a split."""
    images = [path for path in files_under(root).images if path.lower().endswith(SUFFIXES)]
    folders = [path.split("/")[:-1] for path in images]
    has_splits = any(len(names) > 1 and names[0].casefold() == "train" for names in folders)
    listing = Listing(root, "class folders")
    for path, names in zip(images, folders, strict=True):
        split = SPLITS.get(names.pop(0).casefold()) if has_splits and names else "train"
        if split and names:
            listing.entries.append(Entry(path, normalize_nfc(names[0]).strip(), split, path))
        elif split == "train" or names:
            listing.skipped[path] = "it is in no class folder of a split"
    return listing


def from_list(file: Path) -> Listing:
    """The first sheet, by the columns `path`, `label` and `split`, with paths as they are."""
    try:
        table = read_tables(file, {"path", "label"}.issubset)[0]
    except DataError:  # It took any text that was not Unicode for Windows-1252.
        table = read_tables(file, {"path", "label"}.issubset, "cp1252")[0]
    places = [table.find(name) for name in ("path", "label", "split")]
    if None in places[:2]:
        raise DataChanged(f"{file} no longer has the columns path and label.")
    listing, finder = Listing(file.parent, f"the list {table}"), Finder(file.parent)
    for line, row in zip(table.lines, table.rows, strict=True):
        cell, label, split = ("" if place is None else row[place] for place in places)
        path, where = Path(cell.replace("\\", "/")).as_posix(), f"{table}, line {line}"
        found = [hit for hit in finder.direct(path) if normalize_nfc(hit) == normalize_nfc(path)]
        if found and label:
            split = SPLITS.get(split.casefold(), "train")
            listing.entries.append(Entry(found[0], normalize_nfc(label), split, where))
        else:
            listing.skipped[f"{cell} ({where})"] = "the file or its label is missing"
    return listing


def load_files(config: Config) -> Dataset:
    root, data = root_of(config), config.data
    listing = from_folders(root) if root.is_dir() else from_list(root)
    distinct: dict[tuple[str, str], Entry] = {}
    for entry in listing.entries:
        directory, _, name = entry.path.rpartition("/")
        distinct.setdefault((os.path.realpath(listing.folder / directory), name), entry)
    listing.entries = sorted(distinct.values(), key=lambda entry: normalize_nfc(entry.path))
    stats = drop_missing(listing)
    classes = sorted({entry.label for entry in listing.entries})  # Numbers too are in text order.
    side, decoding = stored_side(config) or 0, Decoding(data.fit or "crop", bits=16)
    dataset = from_listing(listing, stats, classes, side, decoding, 1, data.resident_gib)

    # Version 1 could not decode HEIC, and left such files out of a set that it held in memory.
    splits, skipped = {}, dict(dataset.skipped)
    for name, split in dataset.splits.items():
        paths = list(split.paths or ())
        heic = np.array([path.lower().endswith((".heic", ".heif")) for path in paths])
        if heic.any() and isinstance(split.images, np.ndarray):
            splits[name] = split.take(np.flatnonzero(~heic))
            skipped |= {paths[row]: "HEIC was not read" for row in np.flatnonzero(heic)}
    return replace(dataset, skipped=skipped, **splits)  # type: ignore[arg-type]


def load(config: Config) -> Dataset:
    if config.data.name == "folder":
        return load_files(config)
    source = load_source(config)
    # A model of arrays cropped the files that it was later asked about.
    return replace(source, decoding=source.decoding or Decoding("crop"))


def class_numbers(labels: list[str], classes: list[str]) -> list[int]:
    """Each label is a name if there is such a class, and otherwise a number; -1 if neither."""
    numbers = {str(place): place for place in range(len(classes))}
    names = {name: place for place, name in enumerate(classes)}
    return [names.get(label, numbers.get(label.lstrip("0") or "0", -1)) for label in labels]


def given_labels(config: Config, source: Dataset) -> np.ndarray:
    noise = config.noise
    if noise.kind == "file" and noise.path and not noise.path.lower().endswith(".json"):
        indices, labels, _ = from_table(Path(noise.path).expanduser(), source.source_size)
        by_index = np.full(source.source_size, -1)
        by_index[indices] = class_numbers(labels, source.classes)
        if (given := by_index[source.train.ids]).min() >= 0:
            return given
    elif noise.kind == "file":
        noise = noise.model_copy(update={"numbering": noise.numbering or "from_0"})
    elif noise.map:
        pairs = [class_numbers(list(pair), source.classes) for pair in noise.map.items()]
        if min(map(min, pairs)) >= 0:
            by_number = {str(true): str(given) for true, given in pairs}
            noise = noise.model_copy(update={"map": by_number, "numbering": "from_0"})
    return noisy_labels(config.model_copy(update={"noise": noise}), source)
