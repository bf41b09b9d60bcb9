"""The one way in: find the layout, read it into a listing, check it, and account for every file."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from datamodules.discovery.checks import unambiguous
from datamodules.discovery.columns import header_test
from datamodules.discovery.files import Files, files_under
from datamodules.discovery.folders import AmbiguousFolders, from_folders
from datamodules.discovery.listing import Choices, Listing
from datamodules.discovery.lists import from_lists
from datamodules.discovery.names import normalize_nfc, split_named
from datamodules.errors import DataError
from datamodules.tables import TABLE_SUFFIXES, read_tables

LIST_KEYS = ("sheet", "path_column", "label_column", "split_column", "group_column", "image_folder")
# Tables that name images and are not their labels: Kaggle's template, and noisylab's own output.
NOT_LABELS = ("submission", "issues.", "skipped.", "samples.", "predictions")


def list_images(root: Path, choices: Choices | None = None, to_train: bool = True) -> Listing:
    """`to_train` asks that every class has a training image."""
    choices = choices or Choices()
    if root.is_dir():
        files = files_under(root)
        listing = read_folder(root, files, choices)
    elif not root.exists():
        raise DataError(f"{root} does not exist.")
    elif root.suffix.lower() in TABLE_SUFFIXES:
        if choices.class_level or choices.layout not in (None, "list"):
            raise DataError(
                f"data.layout and data.class_level have no effect on a list, as {root} is."
            )
        listing = from_lists(root.parent, {root: None}, choices)
        files = files_beside(listing, root)
    else:
        raise DataError(f"{root} is neither a folder nor a list ({', '.join(TABLE_SUFFIXES)}).")
    # Sorted, so that neither the order of rows nor the file system changes a result.
    entries = sorted(
        unambiguous(listing, choices, to_train), key=lambda entry: normalize_nfc(entry.path)
    )
    named = {entry.path for entry in entries} | {key.split(" (")[0] for key in listing.skipped}
    unused = dict.fromkeys(files.images, "it is in no list") | files.others
    unused = {
        path: why
        for path, why in unused.items()
        if path not in named and path not in listing.skipped
    }
    return replace(listing, entries=entries, ignored=unused | listing.ignored)


def files_beside(listing: Listing, table: Path) -> Files:
    """What shares a directory with a listed image. The list's own folder may hold anything."""
    found = Files()
    for directory in sorted({entry.path.rpartition("/")[0] for entry in listing.entries}):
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
                    sheet.header for sheet in read_tables(root / path, header_test(choices))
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
    if not files.images:
        raise DataError(f"{root} has no images.")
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
            raise DataError(
                f"{root} has no images in class folders, such as {root / 'cat' / '1.jpg'}, and no "
                "label list with a header such as path,label."
            )
    for file, split in lists.items():
        refuse_other_labels(folders, file, split, choices)
        folders.ignored[file.relative_to(root).as_posix()] = "the class folders give the labels"
    return folders


def refuse_other_labels(folders: Listing, file: Path, split: str | None, choices: Choices) -> None:
    """Folders may be classes, or mere batches of files that a list beside them labels."""
    by_folder, pairs = {entry.path: entry.label for entry in folders.entries}, set()
    with suppress(DataError):  # A table that is no label list says nothing against the folders.
        listed = from_lists(folders.folder, {file: split}, choices).entries
        pairs = {
            (by_folder[entry.path], entry.label) for entry in listed if entry.path in by_folder
        }
    renamed = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    # A list that uses the folders' names is a corrected copy, and is read only if it is the root.
    corrected = file.stem != "metadata" and {label for _, label in pairs} <= set(by_folder.values())
    if not (renamed or corrected):
        raise DataError(
            f"The folders of {folders.folder} and the list {file} give different labels. Choose "
            "with data.layout=folders or data.layout=list."
        )
