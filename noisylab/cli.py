"""The command line. Commands import what they need when run, so help and config errors are quick."""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from datamodules.errors import DataError
from noisylab.config.loading import Settings, load
from noisylab.config.resolving import resolve
from noisylab.console import ToConsole, logging_to
from noisylab.errors import Stopped, UserError

app = typer.Typer(
    help="Train image classifiers on labels that are partly wrong, and find the wrong ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as noise.rate=0.8."),
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", help="A YAML file, or a built-in one's name.")
]


def checked(config: Path | None, overrides: list[str] | None) -> Settings:
    settings = load(config, overrides or ())
    resolve(settings)
    return settings


@app.command()
def train(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Train one run. The same command again resumes it."""
    settings = checked(config, overrides)
    from noisylab import training

    training.train(settings)


@app.command()
def demo(overrides: Overrides = None) -> None:
    """Train three small runs on noisy digits, with no download, and compare them."""
    settings = checked(Path("configs/demo.yaml"), overrides)
    from noisylab.demo import run_demo

    run_demo(settings)


@app.command()
def preview(
    config: ConfigFile = None,
    overrides: Overrides = None,
    output: Annotated[Path, typer.Option(help="The picture to write.")] = Path("preview.png"),
) -> None:
    """Draw real samples under each augmentation, and the noise's transition matrix."""
    settings = checked(config, overrides)
    from noisylab.preview import write_preview

    write_preview(settings, output)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with logging_to(ToConsole()):
            app(arguments, prog_name="noisylab")
    except (UserError, DataError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + signal.Signals(stop.number))
