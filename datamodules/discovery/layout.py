"""The one way in: find the layout, read it into a listing, check it, and account for every file."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from datamodules.discovery.checks import unambiguous
from datamodules.discovery.columns import header_test
from datamodules.discovery.files import Files, files_under
from datamodules.discovery.folders import AmbiguousFolders, from_folders
from datamodules.discovery.listing import LAYOUT_KEYS, Choices, Entry, Listing, NoClasses
from datamodules.discovery.lists import from_lists
from datamodules.discovery.names import normalize_nfc, split_named
from datamodules.discovery.parquet import parquet_among, unpacked
from datamodules.discovery.votes import with_votes_counted
from datamodules.errors import DataError
from datamodules.tables import TABLE_SUFFIXES, read_tables

LIST_KEYS = tuple(key for key in LAYOUT_KEYS if key not in ("layout", "class_level", "encoding"))
ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
# Tables that name images and are not their labels: Kaggle's template, and noisylab's own output.
NOT_LABELS = ("submission", "issues.", "skipped.", "samples.", "predictions")


def read_root(root: Path, choices: Choices) -> tuple[Listing, Files]:
    if not root.exists():
        raise DataError(f"{root} does not exist.")
    if root.suffix.lower() in TABLE_SUFFIXES and not root.is_dir():
        if choices.class_level or choices.layout not in (None, "list"):
            raise DataError(
                f"data.layout and data.class_level have no effect on a list, as {root} is."
            )
        listing = from_lists(root.parent, {root: None}, choices)
        return listing, files_beside(listing, root)
    files = files_under(root) if root.is_dir() else Files()
    others = [root / path for path in files.others] if root.is_dir() else [root]
    if files.images:
        listing = read_folder(root, files, choices)
        # Beside Parquet files, a few pictures without classes are a data set's illustrations.
        if len({entry.label for entry in listing.entries}) > 1 or not parquet_among(others):
            return listing, files
    if parquet_among(others):
        listing, files = read_root(unpacked(root), choices)
        return replace(listing, layout=f"Parquet, unpacked into {listing.layout}"), files
    for archive in (path for path in others if path.name.lower().endswith(ARCHIVES)):
        raise DataError(f"{archive} is an archive. Unpack it, and give the folder as the data.")
    if root.is_dir():
        raise DataError(f"{root} has no images.")
    raise DataError(f"{root} is neither a folder nor a list ({', '.join(TABLE_SUFFIXES)}).")


def list_images(root: Path, choices: Choices | None = None, to_train: bool = True) -> Listing:
    """`to_train` asks that every class has a training image."""
    choices = choices or Choices()
    listing, files = read_root(root, choices)
    listing.entries = with_votes_counted(listing.entries)

    # Sorted, so that neither the order of rows nor the file system changes a result.
    def by_path(entries: Iterable[Entry]) -> list[Entry]:
        return sorted(entries, key=lambda entry: normalize_nfc(entry.path))

    listing.entries = by_path(unambiguous(listing, choices, to_train))
    labelled = {entry.path for entry in listing.entries}
    unlabelled = {entry.path: entry for entry in listing.unlabelled if entry.path not in labelled}
    listing.unlabelled = by_path(unlabelled.values())
    named = labelled | unlabelled.keys() | {key.split(" (")[0] for key in listing.skipped}
    unused = dict.fromkeys(files.images, "it is in no list") | files.others
    listing.ignored = {
        path: why
        for path, why in unused.items()
        if path not in named and path not in listing.skipped
    } | listing.ignored
    if unlabelled and not labelled:
        raise NoClasses(
            f"{root} has no labels: it was read as {listing.layout}. Put the images in class "
            "folders, such as cat/1.jpg, or list them under a header such as path,label. "
            "data.label_column names any other column.",
            listing,
        )
    return listing


def files_beside(listing: Listing, table: Path) -> Files:
    """What shares a directory with a listed image. The list's own folder may hold anything."""
    found = Files()
    for directory in sorted(
        {entry.path.rpartition("/")[0] for entry in listing.entries + listing.unlabelled}
    ):
        inside, prefix = (
            files_under(listing.folder / directory, recursive=False),
            f"{directory}/" * bool(directory),
        )
        found.images += [prefix + path for path in inside.images]
        found.others |= {
            prefix + path: why for path, why in inside.others.items() if prefix + path != table.name
        }
    return found


def lists_in(root: Path, files: Files, choices: Choices) -> dict[Path, str | None]:
    """The tables that may hold the folder's labels, each with the split that its place names."""
    lists = {}
    for path in map(Path, files.others):
        name, splits = path.name.lower(), [split_named(part) for part in path.parent.parts]
        beside = len(path.parts) == 1 or (
            len(path.parts) <= 3 and splits[-1] and path.suffix != ".txt"
        )
        table = name.endswith(TABLE_SUFFIXES) and not name.startswith((".", "~$"))
        if (
            table
            and (beside or path.stem == "metadata")
            and not any(word in name for word in NOT_LABELS)
        ):
            with suppress(DataError, OSError):
                if not any(
                    sheet.header
                    for sheet in read_tables(root / path, header_test(choices), choices.encoding)
                ):
                    continue
            lists[root / path] = next(filter(None, [*splits[::-1], split_named(path.stem)]), None)
    return lists


def read_lists(
    root: Path, lists: dict[Path, str | None], files: Files, choices: Choices
) -> Listing:
    firsts: dict[tuple[Path, str], Path] = {}
    for file, split in lists.items():
        if (first := firsts.setdefault((file.parent, split or "train"), file)) != file:
            raise DataError(
                f"The labels could be in {first} or in {file}. Give one of them as the data."
            )
    listing = from_lists(root, lists, choices)
    for file in lists:
        del files.others[file.relative_to(root).as_posix()]
    return listing


def read_folder(root: Path, files: Files, choices: Choices) -> Listing:
    wants_list = choices.layout == "list" or any(getattr(choices, key) for key in LIST_KEYS)
    wants_folders = choices.class_level or choices.layout not in (None, "list")
    if wants_list and wants_folders:
        raise DataError("Keys for class folders and keys for a list cannot both have an effect.")
    lists = {} if wants_folders else lists_in(root, files, choices)
    if wants_list and not lists:
        raise DataError(
            f"{root} holds no label list, so the keys that describe one have no effect."
        )
    try:
        folders = None if wants_list else from_folders(root, files.images, choices)
    except AmbiguousFolders:
        if not lists:
            raise
        folders = None
    if folders is None or len({entry.label for entry in folders.entries}) < 2:
        if lists:
            return read_lists(root, lists, files, choices)
        if folders is None or not folders.entries:
            unlabelled = [Entry(path, "", "train", path) for path in files.images]
            return Listing(root, "a folder with no class folders or list", unlabelled=unlabelled)
    for file, split in lists.items():
        try:
            listed = from_lists(root, {file: split}, choices)
        except DataError:
            # A table that is no label list does no harm, unless its split has no other labels.
            # A table for a test split is often there to be filled in.
            if split in ("train", "val") and all(entry.split != split for entry in folders.entries):
                raise
            listed = Listing(root)
        refuse_other_labels(folders, listed, file)
        name = file.relative_to(root).as_posix()
        if complete_from_list(folders, listed):
            folders.layout += f", and {listed.layout}"
            del files.others[name]
        else:
            folders.ignored[name] = "the class folders give the labels"
    return folders


def complete_from_list(folders: Listing, listed: Listing) -> bool:
    """Take from a list what the folders cannot say, and return whether there was anything.

    That is the labels of a split that has no class folders, and the images' groups.
    """
    by_folders, added = {entry.split for entry in folders.entries}, []
    labelled = {entry.path for entry in folders.entries}
    for entry in listed.entries:
        split = next(filter(None, map(split_named, entry.path.split("/")[:-1])), entry.split)
        if split not in by_folders and entry.path not in labelled:
            added.append(entry._replace(split=split))
            folders.skipped.pop(entry.path, None)
            folders.ignored.pop(entry.path, None)
    if added:
        folders.skipped |= listed.skipped
    rows = [entry for entry in listed.entries if entry.group] + listed.unlabelled
    by_path = {entry.path: entry for entry in rows}
    # A file that was moved to another class folder is still known by its name, if that is unique.
    names = Counter(Path(entry.path).name for entry in folders.entries)
    by_name = {Path(entry.path).name: entry for entry in listed.missing}
    is_used = bool(added)
    for number, entry in enumerate(folders.entries if rows or by_name else ()):
        name = Path(entry.path).name
        if row := by_path.get(entry.path) or (by_name.get(name) if names[name] == 1 else None):
            folders.entries[number] = entry._replace(group=row.group, listed=row.listed)
            is_used = True
    folders.entries += added
    return is_used


def refuse_other_labels(folders: Listing, listed: Listing, file: Path) -> None:
    """Folders may be classes, or mere batches of files that a list beside them labels."""
    by_folder = {entry.path: entry.label for entry in folders.entries}
    entries = with_votes_counted(listed.entries)
    pairs = {(by_folder[entry.path], entry.label) for entry in entries if entry.path in by_folder}
    renamed = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    # A list that uses the folders' names is a corrected copy, and is read only if it is the root.
    corrected = file.stem != "metadata" and {label for _, label in pairs} <= set(by_folder.values())
    if not (renamed or corrected):
        raise DataError(
            f"The folders of {folders.folder} and the list {file} give different labels. Choose "
            "with data.layout=folders or data.layout=list."
        )
