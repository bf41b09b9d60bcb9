"""Labels and splits from lists: text, a workbook's sheets, or Hugging Face's metadata."""

from pathlib import Path

from datamodules.discovery.columns import (
    Labels,
    annotator_column,
    group_column,
    header_test,
    labels_of,
    path_columns,
    splits_of,
)
from datamodules.discovery.listing import NO_LABEL, Choices, Columns, Entry, Listed, Listing
from datamodules.discovery.names import split_named
from datamodules.discovery.paths import Finder
from datamodules.errors import DataError
from datamodules.tables import Table, read_tables


def sheets_to_read(
    file: Path, choices: Choices, ignored: dict[str, str]
) -> list[tuple[Table, str | None]]:
    """Each with the split that its name gives it."""
    sheets = read_tables(file, header_test(choices), choices.encoding)
    if choices.sheet is not None:
        chosen = [table for table in sheets if table.sheet == choices.sheet]
        if not chosen:
            names = ", ".join(table.sheet or "none" for table in sheets)
            raise DataError(f"{file} has no sheet {choices.sheet!r} (data.sheet); it has {names}.")
    else:
        chosen = sheets
    if not (chosen := [table for table in chosen if table.header]):
        raise DataError(
            f"{file} needs a header row, such as path,label. If its column of files has another "
            "name, give that as data.path_column."
        )
    ignored |= {
        str(sheet): "it is not a label list, or not the one chosen"
        for sheet in sheets
        if sheet not in chosen
    }
    if len(chosen) == 1:
        return [(chosen[0], None)]
    splits = [split_named(table.sheet or "") for table in chosen]
    if None in splits:
        raise DataError(
            f"{chosen[0]} and {chosen[1]} are both label lists. Choose with data.sheet."
        )
    return list(zip(chosen, splits, strict=True))


def files_of(
    table: Table, finder: Finder, splits: list[str], choices: Choices
) -> tuple[int, list[list[str]]]:
    """The column that names the files, and the files that each of its cells may mean."""
    found = {n: finder.find(table.column(n), splits) for n in path_columns(table, choices)}
    best, *others = sorted(found, key=lambda n: -sum(map(bool, found[n])))
    for other in others:
        if 2 * sum(map(bool, found[other])) > len(table.rows) and any(
            ours and theirs and not set(ours) & set(theirs)
            for ours, theirs in zip(found[best], found[other], strict=True)
        ):
            raise DataError(
                f"{table}: both {table.header[best]!r} and {table.header[other]!r} name images. "
                "Choose with data.path_column."
            )
    return best, found[best]


def read_list(table: Table, split: str | None, listing: Listing, choices: Choices) -> str | None:
    """Add a table's rows to `listing`, and say how it was read.

    A table of validation or test images that has no labels, as Kaggle's has none, is left out.
    """
    start = choices.image_folder or table.file.parent.relative_to(listing.folder).as_posix()
    finder = Finder(listing.folder, None if start == "." else start)
    split_column, given = splits_of(table, choices)
    splits = [named or split or "train" for named in given]
    column, files = files_of(table, finder, splits, choices)
    if (labels := labels_of(table, {split_column, *path_columns(table, choices)}, choices)) is None:
        if (split or "train") != "train":
            return None
        labels = Labels([""] * len(table.rows), f"none of {', '.join(table.header)}", ())
    name = str(table) if start == "." or choices.image_folder else f"{start}/{table}"
    if (annotator := annotator_column(table, choices)) in labels.columns:
        annotator = None
    columns = Columns(tuple(table.header), column, labels.columns, split_column, annotator)
    if (group := group_column(table, choices)) in (*labels.columns, split_column):
        group = None
    rows = zip(table.lines, table.rows, files, labels.values, splits, strict=True)
    for line, cells, paths, label, row_split in rows:
        where, cell = f"{name}, line {line}", cells[column]
        if len(paths) > 1:
            raise DataError(
                f"{where}: {cell} could be {paths[0]} or {paths[1]}. Choose the folder with "
                "data.image_folder, or list whole paths."
            )
        more = "" if group is None else cells[group], Listed(columns, cells)
        votes = () if annotator is None or not label else ((cells[annotator], label),)
        entry = Entry([*paths, cell][0], label, row_split, where, *more, votes)
        if paths:
            (listing.entries if label else listing.unlabelled).append(entry)
        elif label:
            listing.skipped[f"{cell} ({where})"] = (
                f"the file is missing (paths start from {listing.folder / start})"
            )
        else:
            listing.ignored[cell] = NO_LABEL
            listing.missing.append(entry)
    by_column = "" if split_column is None else f", splits in {table.header[split_column]!r}"
    by_column += "" if group is None else f", groups in {table.header[group]!r}"
    by_column += "" if annotator is None else f", annotators in {table.header[annotator]!r}"
    named = f"{name} as {split}" if split else name
    return f"{named} (files in {table.header[column]!r}, labels in {labels.source}{by_column})"


def from_lists(folder: Path, lists: dict[Path, str | None], choices: Choices) -> Listing:
    """`lists` are files in or below `folder`, each with the split of its rows if it has one."""
    listing, readings = Listing(folder), []
    for file, split in lists.items():
        for table, sheet_split in sheets_to_read(file, choices, listing.ignored):
            if reading := read_list(table, sheet_split or split, listing, choices):
                readings.append(reading)
            else:
                listing.ignored[str(table)] = "it has no labels"
    listing.layout = f"the list{'s' * (len(readings) > 1)} {', '.join(readings)}"
    return listing
