"""Tables for a paper, and the references that they need. Users' names stay text."""

import re
from collections.abc import Iterator, Sequence

from noisylab.study import formats
from noisylab.study.entries import CLOSE, LEADS
from noisylab.study.published import BIBTEX
from noisylab.study.runs import Run
from noisylab.study.tables import Slot, Table

ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # A bracket or star after the line break before it would be read as that break's option.
    **{character: f"{{{character}}}" for character in "[]*"},
}
STYLES = {LEADS: r"\textbf{%s}", CLOSE: r"\underline{%s}", "": "%s"}
# What pdfLaTeX cannot set in its default font encoding is shown by its code.
UNSET = re.compile(r"[^ -~¡-ÿ]|[«»ÐÞðþ]")


def escape(text: str) -> str:
    plain = UNSET.sub(lambda found: f"(U+{ord(found[0]):04X})", re.sub(r"\s", " ", text))
    return "".join(ESCAPES.get(character, character) for character in plain)


def spanning(width: int, text: str) -> str:
    return rf"\multicolumn{{{width}}}{{c}}{{{text}}}"


def figures_of(table: Table, slot: Slot) -> str:
    numbers = ",".join(str(table.footnotes[note]) for note in slot.notes)
    marks = f"$^{{{numbers}}}$" * bool(numbers)
    if (entry := slot.entry) is None:
        return spanning(len(table.figures), escape(slot.state) + marks)
    cells = (
        STYLES[entry.standing.get(name, "")] % escape(str(entry.scores.get(name, "--")))
        for name in table.figures
    )
    return " & ".join(cells) + marks + rf" \emph{{{slot.state}}}" * bool(slot.state)


def published_of(table: Table, slot: Slot) -> str:
    study = slot.entry and slot.entry.published
    figures = (getattr(study, name, None) for name in table.figures)
    return " & ".join("" if figure is None else rf"\emph{{{figure:.2f}}}" for figure in figures)


def accuracy_rows(table: Table) -> Iterator[str]:
    width, count = len(table.figures), len(table.columns)
    yield " & ".join(["", *(spanning(width, escape(name)) for name in table.columns)]) + r" \\"
    yield " ".join(rf"\cmidrule(lr){{{2 + n * width}-{1 + (n + 1) * width}}}" for n in range(count))
    yield " & ".join(["", *[name.title() for name in table.figures] * count]) + r" \\ \midrule"
    for row, line in table.lines:
        yield " & ".join([escape(row), *(figures_of(table, slot) for slot in line)]) + r" \\"
        if any(slot.entry and slot.entry.published for slot in line):
            yield (
                " & ".join([r"\quad\emph{study}", *(published_of(table, s) for s in line)]) + r" \\"
            )


def difference_rows(table: Table) -> Iterator[str]:
    yield " & ".join(["", *map(escape, table.columns)]) + r" \\ \midrule"
    for row, line in table.lines:
        if row != table.baseline:
            cells = (escape(formats.difference_lines(table, slot)[0][0][0]) for slot in line)
            yield " & ".join([escape(row), *(own.replace("-", "$-$") for own in cells)]) + r" \\"


def floating(caption: str, columns: int, rows: Iterator[str], notes: Sequence[str]) -> str:
    return "\n".join(
        [
            r"\begin{table}[htbp]\centering\footnotesize",
            rf"\caption{{{escape(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * columns}}}",
            r"\toprule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}}",
            *(rf"\par\raggedright {escape(note)}" for note in notes),
            r"\end{table}",
        ]
    )


def floats_of(tables: Sequence[Table]) -> Iterator[str]:
    for table in tables:
        legend, *notes = formats.notes_under(table)
        seeds = sorted({len(entry.runs) for _, _, entry in table.entries()} or {0})
        legend = legend.replace("over n seeds", f"over {' or '.join(map(str, seeds))} seed(s)")
        columns = len(table.columns)
        yield floating(
            f"{table.title}. {legend}", columns * len(table.figures), accuracy_rows(table), notes
        )
        if table.has_differences:
            caption = f"{table.title}. {formats.difference_legend(table)}"
            yield floating(caption, columns, difference_rows(table), ())


def as_tables(tables: Sequence[Table]) -> str:
    """To paste, or to `\\input`."""
    return "% Needs \\usepackage{booktabs,graphicx}.\n" + "\n\n".join(floats_of(tables)) + "\n"


def as_document(tables: Sequence[Table]) -> str:
    opening = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\usepackage[margin=2cm]{geometry}"
    )
    # LaTeX holds only so many floats back, so each is set before the next.
    body = "\n\\clearpage\n".join(floats_of(tables))
    return f"{opening}\n\\begin{{document}}\\pagestyle{{empty}}\n{body}\n\\end{{document}}\n"


def as_bibtex(runs: Sequence[Run]) -> str:
    citations = {run.recipe["method.name"]: run.identity["citation"] for run in runs}
    return "\n\n".join(dict.fromkeys(filter(None, [BIBTEX, *citations.values()]))) + "\n"
