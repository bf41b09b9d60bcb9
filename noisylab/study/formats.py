"""Tables as text: for the terminal, Markdown and CSV. Users' names stay text in each."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from noisylab.study.entries import CLOSE, LEADS
from noisylab.study.published import CREDIT
from noisylab.study.tables import Slot, Table

CSV_HEADER = (
    *("table", "row", "column", "seeds", "best", "best_deviation", "last", "last_deviation"),
    *("published_best", "published_last", "best_difference", "last_difference"),
    *("gpu_hours", "cpu_hours", "notes", "state", "last10", "last10_deviation"),
    *("selected", "selected_deviation", "baseline", "paired_difference", "paired_low"),
    *("paired_high", "pairs"),
)
Piece = tuple[str, str]  # text, and its standing: LEADS, CLOSE or nothing
Lines = list[list[Piece]]
CellOf = Callable[[Table, Slot], Lines]


def marks(table: Table, slot: Slot) -> str:
    return "".join(f" [{table.footnotes[note]}]" for note in slot.notes)


def cell_lines(table: Table, slot: Slot) -> Lines:
    if (entry := slot.entry) is None:
        return [[(slot.state + marks(table, slot), "")]]
    shown = [name for name in table.figures if name in entry.scores]
    figures = [(str(entry.scores[name]), entry.standing.get(name, "")) for name in shown]
    tail = f" (n={len(entry.runs)})" * (len(entry.runs) > 1) + f" {slot.state}".rstrip()
    separated = [piece for figure in figures for piece in ((" / ", ""), figure)][1:]
    lines = [[*separated, (tail + marks(table, slot), "")]]
    if entry.published:
        study = (entry.published.best, entry.published.last)
        text = "study " + " / ".join(f"{figure:.2f}" for figure in study if figure is not None)
        gaps = " / ".join(f"{gap:+.2f}" for gap in entry.gaps if gap is not None)
        lines.append([(f"{text} ({gaps})" if gaps else text, "")])
    return lines


def difference_lines(table: Table, slot: Slot) -> Lines:
    own = slot.entry and slot.entry.difference
    return [[(f"{own} (n={own.pairs}) {slot.state}".rstrip() if own else slot.state, "")]]


def legend(table: Table) -> str:
    names = " / ".join(name.title() for name in table.figures)
    return (
        f"{names} accuracy in percent; mean ± standard deviation over n seeds. Best is the highest "
        "epoch, chosen on test labels. Bold leads its column; "
        "underlined is within its 95% interval."
    )


def difference_legend(table: Table) -> str:
    return f"Last less that of {table.baseline}, paired over n seeds, with its 95% interval."


def notes_under(table: Table) -> list[str]:
    cited = any(entry.published for _, _, entry in table.entries())
    numbered = (f"[{number}] {note}" for note, number in table.footnotes.items())
    return [legend(table), *numbered, *filter(None, [table.left_out]), *[CREDIT] * cited]


def views(table: Table) -> Iterator[tuple[str, CellOf, list[str]]]:
    """Each way in which a table is shown: its title, its cells and the notes under it."""
    yield table.title, cell_lines, notes_under(table)
    if table.has_differences:
        yield f"{table.title}: paired differences", difference_lines, [difference_legend(table)]


def for_terminal(table: Table, title: str, cell_of: CellOf) -> RichTable:
    styles = {LEADS: "bold", CLOSE: "underline", "": ""}
    shown = RichTable(title=Text(title), box=box.SIMPLE_HEAD, title_justify="left")
    for name in ("", *table.columns):
        shown.add_column(Text(name), overflow="fold")
    for row, line in table.lines:
        cells = (
            Text("\n").join(
                Text.assemble(*((text, styles[standing]) for text, standing in pieces))
                for pieces in cell_of(table, slot)
            )
            for slot in line
        )
        shown.add_row(Text(row), *cells)
    return shown


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", re.sub(r"\s", " ", text))


def as_markdown(tables: Sequence[Table]) -> str:
    styles = {LEADS: "**%s**", CLOSE: "<ins>%s</ins>", "": "%s"}

    def cell(lines: Lines) -> str:
        return "<br>".join("".join(styles[s] % escape_markdown(t) for t, s in own) for own in lines)

    blocks = []
    for table in tables:
        for title, cell_of, notes in views(table):
            lines = [["", *map(escape_markdown, table.columns)], ["---"] * (1 + len(table.columns))]
            lines += [
                [escape_markdown(row), *(cell(cell_of(table, slot)) for slot in line)]
                for row, line in table.lines
            ]
            grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
            blocks += [f"## {escape_markdown(title)}", grid, *map(escape_markdown, notes)]
    return "\n\n".join(blocks) + "\n"


def csv_rows(tables: Sequence[Table]) -> Iterator[list[Any]]:
    for table in tables:
        for row, column, slot in table.slots():
            own: dict[str, Any] = {"table": table.title, "row": row, "column": column, "seeds": 0}
            own |= {"notes": "; ".join(slot.notes), "state": slot.state or "complete"}
            if entry := slot.entry:
                own |= {
                    "seeds": len(entry.runs),
                    "gpu_hours": entry.hours("gpu"),
                    "cpu_hours": entry.hours("cpu"),
                }
                own["best_difference"], own["last_difference"] = entry.gaps
                for name, score in entry.scores.items():
                    own[name], own[f"{name}_deviation"] = score
                if entry.published:
                    own |= {
                        "published_best": entry.published.best,
                        "published_last": entry.published.last,
                    }
                if entry.difference:
                    own |= dict(
                        zip(CSV_HEADER[-5:], (table.baseline, *entry.difference), strict=True)
                    )
            if entry or slot.missing:
                cells = map(own.get, CSV_HEADER)
                yield [round(cell, 4) if isinstance(cell, float) else cell for cell in cells]
