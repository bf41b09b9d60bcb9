"""Writing a report in every format."""

import logging
from collections.abc import Sequence
from pathlib import Path

from noisylab.errors import UserError
from noisylab.output.console import console, show_table
from noisylab.output.files import write_csv, write_text
from noisylab.output.pages import render
from noisylab.study import formats
from noisylab.study.tables import Table, build_tables

log = logging.getLogger(__name__)
MOST_POINTS = 150  # of one curve


def polyline(curve: Sequence[float], epochs: int, lowest: float) -> str:
    """Points in a box of 100 × 100, whose top is 100% accuracy."""
    shown = sorted({*range(0, len(curve), len(curve) // MOST_POINTS + 1), len(curve) - 1})
    return " ".join(
        f"{100 * epoch / max(1, epochs - 1):.1f},{100 * (100 - curve[epoch]) / (100 - lowest):.1f}"
        for epoch in shown
    )


def as_html(tables: Sequence[Table]) -> str:
    entries = [entry for table in tables for _, _, entry in table.entries()]
    return render(
        Path(__file__).with_name("report.html"),
        tables=tables,
        runs=sum(len(entry.runs) for entry in entries),
        gpu_hours=sum(entry.hours("gpu") for entry in entries),
        cpu_hours=sum(entry.hours("cpu") for entry in entries),
        cell_lines=formats.cell_lines,
        notes_under=formats.notes_under,
        polyline=polyline,
    )


def write_report(root: Path, output: Path | None = None) -> None:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder.")
    if not (tables := build_tables(root)):
        raise UserError(f"There are no runs with results under {root}.")
    for table in tables:
        show_table(formats.for_terminal(table))
        console.print("\n".join(formats.notes_under(table)) + "\n")
    output = output or root / "report"
    write_csv(output / "report.csv", formats.CSV_HEADER, formats.csv_rows(tables))
    write_text(output / "report.md", formats.as_markdown(tables))
    write_text(output / "report.tex", formats.as_latex(tables))
    write_text(output / "report.html", as_html(tables))
    log.info("Report: %s, with .csv, .md and .tex beside it.", output / "report.html")
