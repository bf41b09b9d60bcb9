"""Tables as text: for the terminal, Markdown, LaTeX and CSV. Users' names stay text in each."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from noisylab.study.published import CREDIT
from noisylab.study.tables import Entry, Table

LEGEND = "Best / Last accuracy in percent; mean ± standard deviation over n seeds."
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    # A bracket or star after the line break before it would be read as that break's option.
    **{character: f"{{{character}}}" for character in "[]*"},
}
CSV_HEADER = (
    *("table", "row", "column", "seeds", "best", "best_deviation", "last", "last_deviation"),
    *("published_best", "published_last", "best_difference", "last_difference"),
    *("gpu_hours", "cpu_hours", "notes"),
)
Piece = tuple[str, bool]  # text, and whether it is bold


def cell_lines(table: Table, entry: Entry | None) -> list[list[Piece]]:
    if entry is None:
        return [[("", False)]]
    tail = f" (n={len(entry.runs)})" * (len(entry.runs) > 1)
    tail += "".join(f" [{table.footnotes[note]}]" for note in entry.notes)
    lines = [
        [
            (str(entry.best), entry.top[0]),
            (" / ", False),
            (str(entry.last), entry.top[1]),
            (tail, False),
        ]
    ]
    if entry.published:
        figures = (entry.published.best, entry.published.last)
        text = "study " + " / ".join(f"{figure:.2f}" for figure in figures if figure is not None)
        gaps = " / ".join(f"{gap:+.2f}" for gap in entry.gaps if gap is not None)
        lines.append([(f"{text} ({gaps})" if gaps else text, False)])
    return lines


def notes_under(table: Table) -> list[str]:
    cited = any(entry.published for _, _, entry in table.entries())
    return [LEGEND, *(f"[{n}] {note}" for note, n in table.footnotes.items()), *[CREDIT] * cited]


def marked_up(
    table: Table, escape: Callable[[str], str], bold: str, cell: Callable[[list[str]], str]
) -> list[list[str]]:
    """The header and the lines of a table, in a language with `bold` around `%s`."""

    def line_of(pieces: list[Piece]) -> str:
        return "".join(bold % escape(text) if strong else escape(text) for text, strong in pieces)

    body = (
        [
            escape(row),
            *(cell([line_of(pieces) for pieces in cell_lines(table, entry)]) for entry in line),
        ]
        for row, line in table.lines
    )
    return [["", *map(escape, table.columns)], *body]


def for_terminal(table: Table) -> RichTable:
    shown = RichTable(title=Text(table.title), box=box.SIMPLE_HEAD, title_justify="left")
    for name in ("", *table.columns):
        shown.add_column(Text(name), overflow="fold")
    for row, line in table.lines:
        cells = (
            Text("\n").join(
                Text.assemble(*((text, "bold" if strong else "") for text, strong in pieces))
                for pieces in cell_lines(table, entry)
            )
            for entry in line
        )
        shown.add_row(Text(row), *cells)
    return shown


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", re.sub(r"\s", " ", text))


def as_markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        lines = marked_up(table, escape_markdown, "**%s**", "<br>".join)
        lines.insert(1, ["---"] * len(lines[0]))
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        blocks += [
            f"## {escape_markdown(table.title)}",
            grid,
            *map(escape_markdown, notes_under(table)),
        ]
    return "\n\n".join(blocks) + "\n"


def escape_latex(text: str) -> str:
    """pdfLaTeX stops at characters past Latin-1, so those are shown by their code."""
    plain = re.sub(r"[^ -~¡-ÿ]", lambda found: f"(U+{ord(found[0]):04X})", re.sub(r"\s", " ", text))
    return "".join(LATEX.get(character, character) for character in plain)


def as_latex(tables: Sequence[Table]) -> str:
    """A whole document; each `longtable` can be copied out of it."""

    def stacked(lines: list[str]) -> str:
        return r"\begin{tabular}[t]{@{}c@{}}" + r"\\".join(lines) + r"\end{tabular}"

    text = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage{lmodern,booktabs,longtable}",
        r"\usepackage[landscape,margin=1cm]{geometry}",
        r"\begin{document}\scriptsize\pagestyle{empty}",
    ]
    for table in tables:
        header, *body = (
            " & ".join(line) + r" \\"
            for line in marked_up(table, escape_latex, r"\textbf{%s}", stacked)
        )
        text += [
            rf"\section*{{{escape_latex(table.title)}}}",
            rf"\begin{{longtable}}{{l{'c' * len(table.columns)}}}",
        ]
        text += [
            r"\toprule",
            header,
            r"\midrule\endhead",
            *body,
            r"\bottomrule",
            r"\end{longtable}",
        ]
        text += [rf"\noindent {escape_latex(note)}\par" for note in notes_under(table)]
    return "\n".join([*text, r"\end{document}", ""])


def csv_rows(tables: Sequence[Table]) -> Iterator[list[Any]]:
    for table in tables:
        for row, column, entry in table.entries():
            study = (
                (entry.published.best, entry.published.last) if entry.published else (None, None)
            )
            figures = (
                *entry.best,
                *entry.last,
                *study,
                *entry.gaps,
                entry.hours("gpu"),
                entry.hours("cpu"),
            )
            rounded = (None if figure is None else round(figure, 4) for figure in figures)
            yield [table.title, row, column, len(entry.runs), *rounded, "; ".join(entry.notes)]
