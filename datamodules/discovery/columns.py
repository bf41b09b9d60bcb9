"""Which columns of a list hold the file, the label, the split, the group and the annotator."""

import re
from typing import NamedTuple

from datamodules.discovery.listing import Choices
from datamodules.discovery.names import normalize_nfc, split_named, with_several_tags
from datamodules.errors import DataError
from datamodules.tables import IsHeader, Table, plain_name

THING = "(image|img|im|file|photo|picture|pic|imagefile)s?"
PATH_HEADER = re.compile(
    rf"{THING}(path|name|filename|id|url|uri)?s?|(rel|relative|full)?paths?|fname|name|id|idcode|url"
)
LABEL_HEADER = re.compile(
    r"(noisy|given|image)?(label|class|category|target|choice)(s|es)?(name|id|idx|index)?"
    r"|species|breed|diagnosis|dx|tags?|y"
)
ANNOTATOR_HEADER = re.compile(r"(annotator|worker|rater|labell?er|reader|voter)(id|name)?")
# These say where an image comes from or what was done to it, so they are never taken for labels.
NO_LABEL_HEADER = re.compile(
    r"(group|patient|subject|study|series|case|lesion|video)(id)?|reviewed|originallabel"
)
SPLIT_HEADERS = ("split", "set", "subset", "partition", "usage", "phase", "dataset", "isvalid")
BINARY = {"0": False, "1": True, "0.0": False, "1.0": True, "": False, "false": False, "true": True}
WITH_ZERO_FRACTION = re.compile(r"([-+]?[0-9]+)([.,]0+)?")


class Labels(NamedTuple):
    values: list[str]  # empty for a row that has none
    source: str  # in words
    columns: tuple[int, ...]


def header_test(choices: Choices) -> IsHeader:
    if (chosen := choices.path_column) is not None:
        return lambda names: plain_name(chosen) in names
    # A row with a single filled cell is a title, and not the header.
    return lambda names: sum(map(bool, names)) > 1 and any(map(PATH_HEADER.fullmatch, names))


def named_column(table: Table, name: str, key: str) -> int:
    if (number := table.find(name)) is None:
        raise DataError(
            f"{table} has no column {name!r} ({key}); it has {', '.join(table.header)}."
        )
    return number


def path_columns(table: Table, choices: Choices) -> list[int]:
    """Those that may name the files. The files themselves decide between several."""
    if choices.path_column is not None:
        return [named_column(table, choices.path_column, "data.path_column")]
    if (exact := table.find("path")) is not None:
        return [exact]
    return [n for n, name in enumerate(table.header) if PATH_HEADER.fullmatch(plain_name(name))]


def splits_of(table: Table, choices: Choices) -> tuple[int | None, list[str | None]]:
    """The column of splits, if there is one, and each row's split where it gives one."""
    exact = table.find("split")
    if choices.split_column is not None:
        exact = named_column(table, choices.split_column, "data.split_column")
    others = map(table.find, SPLIT_HEADERS)
    for number in [exact] if exact is not None else [n for n in others if n is not None]:
        cells = table.column(number)
        if plain_name(table.header[number]) == "isvalid":  # fastai's convention
            cells = ["val" if BINARY.get(cell.lower()) else "train" for cell in cells]
        splits = [split_named(cell.casefold()) or split_named(cell) for cell in cells]
        unknown = [row for row, cell in enumerate(cells) if cell and splits[row] is None]
        if not unknown:
            return number, splits
        if exact is not None or any(splits):
            raise DataError(
                f"{table}, line {table.lines[unknown[0]]}: the split {cells[unknown[0]]!r} is not "
                "train, val or test."
            )
    return None, [None] * len(table.rows)


def group_column(table: Table, choices: Choices) -> int | None:
    if choices.group_column is not None:
        return named_column(table, choices.group_column, "data.group_column")
    return table.find("group")


def annotator_column(table: Table, choices: Choices) -> int | None:
    if choices.annotator_column is not None:
        return named_column(table, choices.annotator_column, "data.annotator_column")
    names = enumerate(map(plain_name, table.header))
    return next((n for n, name in names if ANNOTATOR_HEADER.fullmatch(name)), None)


def one_hot_labels(table: Table, columns: list[int]) -> Labels:
    values = []
    for line, row in zip(table.lines, table.rows, strict=True):
        marked = [table.header[n] for n in columns if BINARY[row[n].lower()]]
        if len(marked) > 1:
            raise DataError(
                f"{table}, line {line}: both {marked[0]} and {marked[1]} are marked, and an image "
                "has one label. To learn one column as yes or no, name it as data.label_column."
            )
        values.append("".join(marked))
    return Labels(values, f"the {len(columns)} one-hot columns", tuple(columns))


def label_column(table: Table, free: list[int], choices: Choices) -> int | list[int] | None:
    """One column, or several that are one-hot. None if the list has no labels."""
    if choices.label_column is not None:
        return named_column(table, choices.label_column, "data.label_column")
    if (exact := table.find("label")) is not None:
        return exact
    binary = [n for n in free if {cell.lower() for cell in table.column(n)} <= BINARY.keys()]
    named = [n for n in free if LABEL_HEADER.fullmatch(plain_name(table.header[n]))]
    if len(binary) > 1 and set(named) <= set(binary):
        return binary
    candidates = named or free
    # Columns that determine each other, such as class numbers and names, give the same labels.
    pairs = set(zip(*map(table.column, candidates), strict=True))
    if len(candidates) < 2 or (
        named and all(len(set(column)) == len(pairs) for column in zip(*pairs, strict=True))
    ):
        return min(candidates, key=lambda n: table.rows[0][n].isdecimal(), default=None)
    names = " or in ".join(repr(table.header[n]) for n in candidates[:6])
    raise DataError(f"{table}: the labels could be in {names}. Choose with data.label_column.")


def labels_of(table: Table, taken: set[int | None], choices: Choices) -> Labels | None:
    """`taken` are the columns of files and splits."""
    free = [
        n for n, name in enumerate(table.header) if name and n not in taken and any(table.column(n))
    ]
    others = group_column(table, choices), annotator_column(table, choices)
    free = [
        n
        for n in free
        if n not in others and not NO_LABEL_HEADER.fullmatch(plain_name(table.header[n]))
    ]
    column = label_column(table, free, choices)
    if not isinstance(column, int):
        return one_hot_labels(table, column) if column else None
    values = list(map(normalize_nfc, table.column(column)))
    distinct = set(values) - {""}
    lists = (label for label in distinct if label.startswith(('{"choices"', "['", '["')))
    if several := next(lists, None):
        line = table.lines[values.index(several)]
        raise DataError(f"{table}, line {line}: {several} is a list, and an image has one label.")
    # Spreadsheets and pandas write a whole number as 1.0 once its column has had a gap.
    if all(map(WITH_ZERO_FRACTION.fullmatch, distinct)):
        values = [re.split("[.,]", value)[0] for value in values]
    if not choices.minus_one and set(values) - {""} != {"-1", "1"}:
        values = ["" if value in ("-1", "−1") else value for value in values]
    if not choices.several_tags and (several := with_several_tags(distinct)):
        raise DataError(
            f"{table}, line {table.lines[values.index(several)]}: {several!r} names several "
            "classes, so this is a multi-label list, and noisylab needs one label for each image. "
            "To learn each combination as a class of its own, set data.several_tags=class."
        )
    return Labels(values, repr(table.header[column]), (column,))
