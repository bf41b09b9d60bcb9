"""Writing a report in every format."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from noisylab.errors import UserError
from noisylab.output.console import console, show_table
from noisylab.output.files import write_csv, write_text
from noisylab.output.pages import render
from noisylab.study import formats, latex
from noisylab.study.runs import find_runs
from noisylab.study.tables import Slot, Table, build_tables

log = logging.getLogger(__name__)


class Chart(NamedTuple):
    """A column's curves, in a box of 100 × 100 whose top is 100% accuracy."""

    epochs: int
    lowest: float
    lines: list[tuple[int, str, Slot, str, str]]  # number, row, slot, the mean's points, the band's


def chart_of(table: Table, column: int) -> Chart | None:
    shown = [(n, row, line[column]) for n, (row, line) in enumerate(table.lines)]
    bands = [(*own, own[2].entry.band(most=100)) for own in shown if own[2].entry]
    if not bands:
        return None
    last = max(1, *(band[-1][0] for *_, band in bands))
    least = min(mean - deviation for *_, band in bands for _, mean, deviation in band)
    lowest = min(90, max(0, least // 10 * 10))

    def points(band: Sequence[tuple[int, float, float]], side: int) -> str:
        heights = ((epoch, min(100, max(0, mean + side * spread))) for epoch, mean, spread in band)
        return " ".join(
            f"{100 * e / last:.1f},{100 * (100 - y) / (100 - lowest):.1f}" for e, y in heights
        )

    def outline(band: Sequence[tuple[int, float, float]]) -> str:
        coarse = [*band[:-1:3], band[-1]]
        return (
            f"{points(coarse, 1)} {points(coarse[::-1], -1)}" if any(own[2] for own in band) else ""
        )

    return Chart(last + 1, lowest, [(*own, points(band, 0), outline(band)) for *own, band in bands])  # type: ignore[misc]


def as_html(tables: Sequence[Table], pictures: Sequence[str]) -> str:
    entries = [entry for table in tables for _, _, entry in table.entries()]
    return render(
        Path(__file__).with_name("report.html"),
        tables=tables,
        runs=sum(len(entry.runs) for entry in entries),
        lacking=sum(len(slot.missing) for table in tables for _, _, slot in table.slots()),
        gpu_hours=sum(entry.hours("gpu") for entry in entries),
        cpu_hours=sum(entry.hours("cpu") for entry in entries),
        pictures=pictures,
        formats=formats,
        chart_of=chart_of,
    )


def write_report(
    root: Path, output: Path | None = None, baseline: str | None = None, figures: bool = True
) -> list[Table]:
    output = output or root / "report"
    if not root.is_dir() or output.is_file():
        raise UserError(f"{output if root.is_dir() else root} is not a folder.")
    found = find_runs(root)
    if not (tables := build_tables(found, baseline)):
        raise UserError(f"There are no runs with results under {root}.")
    for table in tables:
        # The terminal gets the differences only when they are asked for.
        for title, cell_of, notes in list(formats.views(table))[: 2 if baseline else 1]:
            show_table(formats.for_terminal(table, title, cell_of))
            console.print("\n".join(notes) + "\n")
    write_csv(output / "report.csv", formats.CSV_HEADER, formats.csv_rows(tables))
    write_text(output / "report.md", formats.as_markdown(tables))
    write_text(output / "report.tex", latex.as_document(tables))
    write_text(output / "tables.tex", latex.as_tables(tables))
    write_text(output / "references.bib", latex.as_bibtex(found.runs))
    pictures = []
    if figures:
        from noisylab.study.figures import write_figures

        pictures = [f"figures/{path.name}" for path in write_figures(tables, output / "figures")]
    write_text(output / "report.html", as_html(tables, pictures))
    log.info("Report: %s, with its other formats beside it.", output / "report.html")
    return tables
