"""`noisylab report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    folder: Annotated[Path, typer.Argument(help="A folder with runs anywhere below it.")],
    output: Annotated[
        Path | None, typer.Option(help="Where to write; FOLDER/report by default.")
    ] = None,
) -> None:
    """Build tables from run folders: terminal, CSV, Markdown, LaTeX and HTML."""
    from noisylab.study.report import write_report

    write_report(folder, output)
