"""Which of a user's files carry which label: from class folders, or from a list."""

import os
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from datamodules.errors import DataError, first_few
from datamodules.tables import TABLE_SUFFIXES, read_table

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
# Formats that Pillow cannot read (HEIC) are listed too, so that they are reported, not ignored.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".jp2", ".heic", ".heif"),
)


class Entry(NamedTuple):
    path: str  # relative to the listing's folder, unless the list gave an absolute one
    label: str
    split: str
    where: str  # for messages


class Listing(NamedTuple):
    folder: Path
    entries: list[Entry]
    skipped: dict[str, str]


def list_images(root: Path) -> Listing:
    if root.is_dir():
        listing = from_folders(root)
    elif not root.exists():
        raise DataError(f"{root} does not exist.")
    elif root.suffix.lower() in TABLE_SUFFIXES:
        listing = from_table(root)
    else:
        raise DataError(f"{root} is neither a folder nor a list ({', '.join(TABLE_SUFFIXES)}).")
    # Sorted, so that neither the order of rows nor the file system changes a result.
    entries = sorted(unambiguous(listing), key=lambda entry: composed(entry.path))
    return listing._replace(entries=entries)


def composed(name: str) -> str:
    """macOS stores é as e and an accent; most other systems as one character."""
    return unicodedata.normalize("NFC", name)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def images_under(folder: Path) -> Iterator[str]:
    """The image files below `folder`, relative to it."""

    def fail(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}.")

    seen = set()
    for directory, children, files in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(directory)
        children[:] = sorted(c for c in children if not is_clutter(c) and real not in seen)
        if real in seen:  # a link back to a folder that was walked
            continue
        seen.add(real)
        prefix = "".join(f"{part}/" for part in Path(directory).relative_to(folder).parts)
        for name in sorted(files):
            if name.lower().endswith(IMAGE_SUFFIXES) and not is_clutter(name):
                yield prefix + name


def from_folders(root: Path) -> Listing:
    paths = [path.split("/") for path in images_under(root)]
    has_splits = any(len(parts) > 2 and parts[0].casefold() == "train" for parts in paths)
    entries, skipped = [], {}
    for parts in paths:
        path = "/".join(parts)
        split = SPLITS.get(parts[0].casefold()) if has_splits else "train"
        if len(parts) < 2 + has_splits:
            skipped[path] = "it is in no class folder"
        elif split is None:
            skipped[path] = "it is outside train, val and test"
        else:
            entries.append(Entry(path, composed(parts[has_splits]).strip(), split, path))
    if not entries:
        raise DataError(f"{root} has no images in class folders, such as {root / 'cat' / '1.jpg'}.")
    return Listing(root, entries, skipped)


def from_table(table: Path) -> Listing:
    folder, entries, skipped = table.parent, [], {}

    @cache
    def names_in(directory: str) -> dict[str, str]:
        path = folder / directory
        return (
            {composed(child.name): child.name for child in path.iterdir()} if path.is_dir() else {}
        )

    def on_disk(path: str) -> str:
        if not path or path.isascii() or (folder / path).exists():
            return path
        parent, name = os.path.split(path)
        return Path(on_disk(parent), names_in(on_disk(parent)).get(composed(name), name)).as_posix()

    for line, row in read_table(table, ("path", "label")):
        where = f"{table.name}, line {line}"
        path = on_disk(Path(row["path"].replace("\\", "/")).as_posix())
        split = SPLITS.get(row.get("split", "").casefold() or "train")
        if split is None:
            raise DataError(f"{where}: the split {row['split']!r} is not train, val or test.")
        if not row["label"]:
            skipped[f"{path} ({where})"] = "it has no label"
        elif not (folder / path).is_file():
            skipped[f"{path} ({where})"] = f"the file is missing (paths start from {folder})"
        else:
            entries.append(Entry(path, composed(row["label"]), split, where))
    return Listing(folder, entries, skipped)


def unambiguous(listing: Listing) -> list[Entry]:
    """The entries without exact repeats, or an error that names every conflict."""
    spellings: dict[str, Entry] = {}
    files: dict[str, Entry] = {}
    problems: dict[object, str] = {}
    trained = {entry.label for entry in listing.entries if entry.split == "train"}
    real_folder = cache(lambda directory: os.path.realpath(listing.folder / directory))
    for entry in listing.entries:
        directory, name = os.path.split(entry.path)
        spelt = spellings.setdefault(entry.label.casefold(), entry)
        first = files.setdefault(f"{real_folder(directory)}/{name}", entry)
        if spelt.label != entry.label:
            problems.setdefault(
                entry.label,
                f"{entry.where}: {entry.label!r} and {spelt.label!r} ({spelt.where}) "
                "differ only in case",
            )
        elif first.label != entry.label:
            problems[entry] = (
                f"{entry.where}: {entry.path} is {entry.label!r} here "
                f"and {first.label!r} in {first.where}"
            )
        elif first.split != entry.split:
            problems[entry] = (
                f"{entry.where}: {entry.path} is in {entry.split} here "
                f"and in {first.split} in {first.where}"
            )
        elif entry.label not in trained:
            problems.setdefault(
                entry.label,
                f"{entry.where}: the {entry.split} class {entry.label!r} has no training image",
            )
    if problems:
        raise DataError(f"The labels are ambiguous:{first_few(list(problems.values()))}")
    return list(files.values())
