"""`noisylab report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    folder: Annotated[Path, typer.Argument(help="A folder with runs anywhere below it.")],
    output: Annotated[
        Path | None, typer.Option(help="Where to write; FOLDER/report by default.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(help="The row to take differences from; a study's first by default."),
    ] = None,
    figures: Annotated[bool, typer.Option(help="Draw the figures, which takes seconds.")] = True,
) -> None:
    """Build tables and figures from run folders: CSV, Markdown, LaTeX, HTML, PDF and PNG."""
    from noisylab.study.report import write_report

    write_report(folder, output, baseline, figures)
