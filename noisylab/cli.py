"""The command line."""

import io
import sys
from collections.abc import Sequence

import typer

from datamodules.errors import DataError
from noisylab.commands import (
    audit,
    dashboard,
    demo,
    evaluate,
    export,
    folders,
    grid,
    predict,
    preview,
    report,
    search,
    train,
)
from noisylab.errors import UserError
from noisylab.output.console import ToConsole, logging_to
from noisylab.run.signals import Stopped, stopping_on_signals

app = typer.Typer(
    help="Train image classifiers on labels that are partly wrong, and find the wrong ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train.train,
    demo.demo,
    preview.preview,
    grid.grid,
    report.report,
    dashboard.dashboard,
    search.search,
    audit.audit,
    folders.folders,
    predict.predict,
    evaluate.evaluate,
    export.export,
):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    try:
        with logging_to(ToConsole()), stopping_on_signals():
            app(arguments, prog_name="noisylab")
    except (UserError, DataError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.number)


if __name__ == "__main__":
    main()
