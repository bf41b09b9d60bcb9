"""The command line. Commands import what they need when run, so help and errors are quick."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from datamodules.errors import DataError
from noisylab.config.loading import Settings, load, parse_overrides
from noisylab.config.resolving import resolve
from noisylab.console import ToConsole, logging_to
from noisylab.errors import UserError, needing
from noisylab.signals import Stopped, stopping_on_signals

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


@app.command()
def grid(
    study: Annotated[
        Path, typer.Argument(help="A study file, such as configs/studies/table3.yaml.")
    ],
    overrides: Overrides = None,
    row: Annotated[
        list[str] | None, typer.Option(help="Only rows like this; * is a wildcard.")
    ] = None,
    column: Annotated[list[str] | None, typer.Option(help="Only columns like this.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Run this seed; repeat for more.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and list the cells.")] = False,
    per_device: Annotated[int | None, typer.Option(min=1, help="Runs at once on a device.")] = None,
    cluster: Annotated[
        Literal["slurm", "local"] | None, typer.Option(help="Submit through submitit.")
    ] = None,
    cluster_option: Annotated[
        list[str] | None, typer.Option(help="KEY=VALUE for submitit, such as slurm_partition=gpu.")
    ] = None,
) -> None:
    """Run every cell of a study. The same command again finishes what is left."""
    from noisylab.study.cells import expand
    from noisylab.study.grid import list_cells, run_grid

    folder, cells = expand(
        study, parse_overrides(overrides or ()), row or (), column or (), seed or ()
    )
    if dry_run:
        list_cells(folder, cells)
    else:
        run_grid(folder, cells, per_device, cluster, parse_overrides(cluster_option or ()))


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A folder with runs anywhere below it.")],
    output: Annotated[
        Path | None, typer.Option(help="Where to write; FOLDER/report by default.")
    ] = None,
) -> None:
    """Build tables from run folders: terminal, CSV, Markdown, LaTeX and HTML."""
    from noisylab.study.report import write_report

    write_report(folder, output)


@app.command()
def dashboard(
    entity: Annotated[str, typer.Option(help="Your W&B user or team.")],
    project: str = "noisylab",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the layout only.")] = False,
) -> None:
    """Create a W&B workspace that compares runs by method, augmentation and noise."""
    with needing("dashboard"):
        from noisylab.study.dashboard import create_dashboard

    create_dashboard(entity, project, dry_run)


@app.command()
def search(
    config: ConfigFile = None,
    overrides: Overrides = None,
    candidate: Annotated[
        list[str] | None, typer.Option(help="An augment list to try, such as [crop,mixup].")
    ] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
    share: Annotated[
        float, typer.Option(min=0.01, max=0.95, help="Of the images, to train on.")
    ] = 0.3,
) -> None:
    """Choose the augmentation, with no clean labels. The same command again resumes."""
    settings = checked(config, overrides)
    candidates = [parse_overrides([f"augment={text}"])["augment"] for text in candidate or ()]
    with needing("search"):
        from noisylab.study.search import run_search

    run_search(settings, candidates, minutes, share)


@app.command()
def audit(
    path: Annotated[
        Path, typer.Argument(help="An image folder, a list, an .npz, or a finished run.")
    ],
    overrides: Overrides = None,
    method: Annotated[
        Literal["auto", "features", "finetune"],
        typer.Option(help="auto fine-tunes on a GPU, and uses frozen features without one."),
    ] = "auto",
) -> None:
    """Find the labels that are probably wrong, and write a page to review them on."""
    settings = parse_overrides(overrides or ())
    from noisylab.audit.command import run_audit

    run_audit(path, settings, method)


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(help="A run or audit folder.")],
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    output: Annotated[
        Path | None, typer.Option(help="A CSV file, instead of the terminal.")
    ] = None,
) -> None:
    """Give each image a label and class probabilities."""
    from noisylab.predict import write_predictions

    write_predictions(run, images, output)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with logging_to(ToConsole()), stopping_on_signals():
            app(arguments, prog_name="noisylab")
    except (UserError, DataError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.number)
