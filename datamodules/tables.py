"""Reading label lists as spreadsheets save them, and keeping text from becoming formulas."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

from datamodules.errors import DataError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula; `read_table` undoes this."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each non-empty row under the header that names `columns`, as text, with its line number."""
    header = None
    for line, raw in (
        excel_rows(path) if path.suffix.lower() == ".xlsx" else text_rows(path, columns)
    ):
        cells = [from_text(cell.strip()) for cell in raw]
        names = [cell.casefold() for cell in cells]
        if set(columns) <= set(names):
            if any(names.count(column) > 1 for column in columns):
                raise DataError(f"{path}, line {line}: the header names a column twice.")
            header = names
        elif header is not None and any(cells):
            if any(cells[len(header) :]):
                raise DataError(
                    f"{path}, line {line}: more cells than the header has. "
                    "A name that holds the separator needs quotes."
                )
            yield line, dict(zip(header, cells + [""] * len(header), strict=False))
    if header is None:
        raise DataError(f"{path} needs a header row with the columns {' and '.join(columns)}.")


def text_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as CSV UTF-8 ({error}).") from error
    # The header alone decides the separator: file names may hold any of them.
    headers = (line for line in text.split("\n") if all(c in line.casefold() for c in columns))
    try:
        separator = csv.Sniffer().sniff(next(headers, ""), ",;\t|").delimiter
    except csv.Error:
        return
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}.") from error


def excel_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    import pandas as pd

    try:
        sheet = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except (BadZipFile, KeyError, ValueError) as error:
        raise DataError(f"{path} is not an Excel workbook: {error}") from error
    return enumerate(sheet.to_numpy().tolist(), start=1)
