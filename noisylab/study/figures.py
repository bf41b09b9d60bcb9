"""Figures for a paper, as PDF and PNG: what wins, and why."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from noisylab.output.files import atomic
from noisylab.study.cells import slug
from noisylab.study.entries import Entry
from noisylab.study.tables import Table

# Okabe and Ito's colours, which readers with any colour vision tell apart.
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#009E73", "#0072B2", "#D55E00", "#CC79A7", "#999999")
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "lines.linewidth": 1.2,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # Users' names stay text.
}
PANEL = (2.6, 2.0)  # inches
WIDEST = 4  # panels
MOST_HISTOGRAMS = 12


class Study:
    """The rows that the figures show, each with its first entry in each column."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.cells: dict[tuple[str, str], Entry] = {}
        for table in tables:
            for row, column, entry in table.entries():
                self.cells.setdefault((row, column), entry)
        lasts = defaultdict(list)
        for (row, _), entry in self.cells.items():
            lasts[row].append(entry.last.mean)
        ranked = sorted(lasts, key=lambda row: (row != tables[0].baseline, -np.mean(lasts[row])))
        self.rows = [row for row in lasts if row in ranked[: len(COLOURS)]]
        self.columns = list(
            dict.fromkeys(c for table in tables for c in table.columns if self.under(c))
        )
        self.note = f"The baseline and the best of {len(lasts)} rows" * (
            len(lasts) > len(self.rows)
        )

    def under(self, column: str) -> list[tuple[str, Entry]]:
        """Each row's colour and entry."""
        own = zip(COLOURS, self.rows, strict=False)
        return [
            (colour, self.cells[row, column]) for colour, row in own if (row, column) in self.cells
        ]

    def label(self, row: str) -> str:
        states = {entry.state for (own, _), entry in self.cells.items() if own == row} - {""}
        return row + f" ({', '.join(sorted(states))})" * bool(states)

    def add_legend(self, figure: Figure) -> None:
        handles = [Line2D([], [], color=colour) for colour in COLOURS[: len(self.rows)]]
        width = max(1, int(figure.get_figwidth() / (0.7 + 0.06 * max(map(len, self.rows)))))
        legend = figure.legend(
            handles,
            ["row"] * len(handles),
            loc="outside lower center",
            ncols=width,
            title=self.note,
            frameon=False,
        )
        # Set afterwards, since a legend drops labels that begin with an underscore.
        for text, row in zip(legend.get_texts(), self.rows, strict=True):
            text.set_text(self.label(row))


def panels(count: int, width: int = WIDEST, height: float = PANEL[1]) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, width), math.ceil(count / width)
    figure = Figure((max(4, PANEL[0] * columns), height * rows + 0.6), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def draw_bands(axes: Axes, entries: list[tuple[str, Entry]], curve: str) -> None:
    for colour, entry in entries:
        if band := entry.band(curve):
            epochs, means, deviations = np.array(band).T
            axes.plot(epochs, means, color=colour, marker="o" * (len(band) == 1))
            low, high = (means - deviations).clip(0), (means + deviations).clip(max=100)
            axes.fill_between(epochs, low, high, color=colour, alpha=0.18, linewidth=0)


def curves(study: Study) -> Figure | None:
    figure, grid = panels(len(study.columns))
    for axes, column in zip(grid, study.columns, strict=True):
        draw_bands(axes, study.under(column), "test_acc")
        axes.set(title=column, xlabel="Epoch", ylabel="Test accuracy (%)")
    study.add_legend(figure)
    return figure


def memorisation(study: Study) -> Figure | None:
    columns = [c for c in study.columns if any(e.band("memorised", 1) for _, e in study.under(c))]
    if not columns:
        return None
    width = min(WIDEST, len(columns))
    figure, grid = panels(2 * len(columns), width if len(columns) == width else WIDEST)
    for number, column in enumerate(columns):
        # One above the other where they fit, and otherwise side by side.
        pair = (grid[number], grid[number + width]) if len(columns) == width else grid[2 * number :]
        for axes, curve in zip(pair, ("memorised", "corrected"), strict=False):
            draw_bands(axes, study.under(column), curve)
            axes.set(
                title=column, xlabel="Epoch", ylabel=f"Wrong labels {curve} (%)", ylim=(-2, 102)
            )
    study.add_legend(figure)
    return figure


def noise_rates(study: Study) -> Figure | None:
    series: dict[str, dict[str, list[tuple[float, ...]]]] = defaultdict(lambda: defaultdict(list))
    for column in study.columns:
        for colour, entry in study.under(column):
            recipe = entry.first.recipe
            if recipe["noise.rate"] is not None and entry.first.result:
                point = 100 * recipe["noise.rate"], entry.last.mean, entry.last.deviation or 0
                series[f"{recipe['data.name']}, {recipe['noise.kind']} noise"][colour].append(point)
    # Columns that differ in something else than the rate are no points on one line.
    series = {
        name: lines
        for name, lines in series.items()
        if max(map(len, lines.values())) > 1
        and all(len({p[0] for p in own}) == len(own) for own in lines.values())
    }
    if not series:
        return None
    figure, grid = panels(len(series))
    for axes, (name, lines) in zip(grid, series.items(), strict=True):
        for colour, points in lines.items():
            axes.errorbar(
                *np.array(sorted(points)).T, color=colour, marker="o", markersize=3, capsize=2
            )
        axes.set(title=name, xlabel="Noise rate (%)", ylabel="Last accuracy (%)")
    study.add_legend(figure)
    return figure


def losses(study: Study) -> Figure | None:
    counts = {}
    for column in study.columns[: max(1, MOST_HISTOGRAMS // len(study.rows))]:
        for _, entry in study.under(column):
            own = np.array([seed for run in entry.runs if (seed := run.loss_histograms())])
            if len(own) and own[:, 3].any():
                title = f"{study.label(entry.first.place.row)}\n{column}"
                counts[title] = np.append(own[0, 0], own[0, 1, -1]), own[:, 2:].sum(0)
    if not counts:
        return None
    figure, grid = panels(len(counts), width=3, height=1.6)
    for axes, (title, (edges, both)) in zip(grid, counts.items(), strict=True):
        for name, colour, own in zip(("Right", "Wrong"), COLOURS[4:6], both, strict=True):
            shares = 100 * own / max(1, own.sum())
            axes.stairs(shares, edges, fill=True, color=colour, alpha=0.6, label=f"{name} labels")
        axes.set(title=title, xlabel="Loss of the final model", ylabel="Share (%)")
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def write_figures(tables: Sequence[Table], folder: Path) -> Iterator[Path]:
    """Yields each PNG once it is written."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", UserWarning
        )  # A name's glyphs may be missing from the font.
        for name in dict.fromkeys(table.study for table in tables):
            if not (study := Study([table for table in tables if table.study == name])).cells:
                continue
            for draw in (noise_rates, curves, memorisation, losses):
                if (figure := draw(study)) is None:
                    continue
                path = folder / f"{slug(name)}-{draw.__name__.replace('_', '-')}.png"
                with atomic(path) as file:
                    figure.savefig(file, format="png", dpi=200)
                figure.set_layout_engine(
                    "none"
                )  # It is laid out, and doing so is most of the work.
                with atomic(path.with_suffix(".pdf")) as file:
                    figure.savefig(file, format="pdf", metadata={"CreationDate": None})
                yield path
