"""Reading tables as spreadsheets save them, and keeping text from becoming formulas."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

from datamodules.errors import DataError
from datamodules.text import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".jsonl")
FORMULA = re.compile(r"'*[=+\-@\t\r]")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines, which leaves room for a title and notes above it
Rows = Iterable[tuple[int, Sequence[str]]]  # each with its line number
IsHeader = Callable[[list[str]], bool]  # is given the cells as `plain_name` spells them


class Table(NamedTuple):
    file: Path
    sheet: str | None
    header: list[str]  # empty if none was found
    lines: list[int]
    rows: list[list[str]]  # each as long as the header

    def __str__(self) -> str:
        return self.file.name + ("" if self.sheet is None else f", sheet {self.sheet}")

    def column(self, number: int) -> list[str]:
        return [row[number] for row in self.rows]

    def find(self, name: str) -> int | None:
        found = [n for n, cell in enumerate(self.header) if plain_name(cell) == plain_name(name)]
        if len(found) > 1:
            raise DataError(f"{self}: the header names the column {name} twice.")
        return found[0] if found else None


def plain_name(name: str) -> str:
    """`File Name`, `file_name` and `filename` are one name."""
    return re.sub(r"[\s_.\-]+", "", name.casefold())


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula; reading undoes this."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def read_tables(path: Path, is_header: IsHeader, encoding: str | None = None) -> list[Table]:
    """One table for each sheet of a workbook, or the one table of any other file."""
    sheets: dict[str | None, Rows]
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = excel_sheets(path)
    else:
        lines = read_text(path, encoding).split("\n")
        is_json = path.suffix.lower() == ".jsonl"
        sheets = {None: json_rows(path, lines) if is_json else text_rows(path, lines, is_header)}
    return [table_of(path, sheet, rows, is_header) for sheet, rows in sheets.items()]


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The named columns of each row, with its line number."""
    wanted = set(map(plain_name, columns))
    tables = [table for table in read_tables(path, wanted.issubset) if table.header]
    if not tables:
        raise DataError(f"{path} needs a header row with the columns {' and '.join(columns)}.")
    if len(tables) > 1:
        raise DataError(f"{tables[0]} and {tables[1]} both have those columns; keep one of them.")
    places = {name: tables[0].find(name) or 0 for name in columns}
    for line, row in zip(tables[0].lines, tables[0].rows, strict=True):
        yield line, {name: row[place] for name, place in places.items()}


def table_of(path: Path, sheet: str | None, rows: Rows, is_header: IsHeader) -> Table:
    table = Table(path, sheet, [], [], [])
    header = table.header
    for line, raw in rows:
        cells = [from_text(cell.strip()) for cell in raw]
        if not header:
            if line > HEADER_WITHIN:
                break
            header += cells if is_header(list(map(plain_name, cells))) else ()
        # Lists that were joined end to end repeat their header.
        elif any(cells) and cells != header:
            if any(cells[len(header) :]):
                raise DataError(
                    f"{path}, line {line}: more cells than the header has. "
                    "A name that holds the separator needs quotes."
                )
            table.lines.append(line)
            table.rows.append((cells + [""] * len(header))[: len(header)])
    return table


def cells_of(line: str, separator: str) -> list[str]:
    """The cells of a single line. An unmatched quotation mark is an ordinary character."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return line.split(separator)


def text_rows(path: Path, lines: list[str], is_header: IsHeader) -> Rows:
    # The header alone decides the separator: file names may hold any of them.
    readings = (
        (start, separator, cells_of(line, separator))
        for start, line in enumerate(lines[:HEADER_WITHIN])
        for separator in sorted(SEPARATORS, key=line.count, reverse=True)
    )
    found = (reading for reading in readings if is_header(list(map(plain_name, reading[2]))))
    start, separator, header = next(found, (len(lines), ",", []))
    lines = lines[start:]
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows, problem, last = [], None, 0
    try:
        for row in reader:
            rows.append((start + last + 1, row))
            last = reader.line_num
    except csv.Error as error:
        problem = error
    if problem is None and len(rows) == len(lines):
        return rows
    # A ditto mark or an inch sign opens a quotation that swallows the rows after it. If every line
    # looks like a whole row, that is what happened, and no cell really holds a line break.
    single = [(number, cells_of(line, separator)) for number, line in enumerate(lines, start + 1)]
    if all(max(2, len(header) - 1) <= len(row) <= len(header) for _, row in single if any(row)):
        return single
    if problem is not None:
        raise DataError(
            f"{path}, line {start + last + 1}: a quotation mark is unmatched ({problem})."
        )
    return rows


def json_rows(path: Path, lines: list[str]) -> Rows:
    records = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records[number] = json.loads(line) | {}
        except (ValueError, TypeError) as error:
            raise DataError(f"{path}, line {number} is not a JSON object: {error}") from error
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    values = ((number, map(record.get, header)) for number, record in records.items())
    return [(0, header), *((n, ["" if v is None else str(v) for v in row]) for n, row in values)]


def excel_sheets(path: Path) -> dict[str | None, Rows]:
    import pandas as pd

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except (BadZipFile, KeyError, ValueError) as error:
        raise DataError(f"{path} is not an Excel workbook: {error}") from error
    return {name: enumerate(sheet.to_numpy().tolist(), start=1) for name, sheet in sheets.items()}
