"""`noisylab evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from datamodules.registry import SOURCES
from noisylab.commands.arguments import Overrides, TrustCode
from noisylab.commands.inputs import check_exists
from noisylab.config.loading import parse_overrides
from noisylab.config.resolving import validated
from noisylab.output.model_file import model_file


def evaluate(
    run: Annotated[Path, typer.Argument(help="A run or audit folder.")],
    data: Annotated[str, typer.Argument(help="A folder, a list, an .npz, or a built-in data set.")],
    overrides: Overrides = None,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        typer.Option(help="The test split by default, or all images if there is none."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="A folder for the metrics' files.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Give a model's accuracy, accuracy by class, confusion matrix and calibration error."""
    settings = parse_overrides(overrides or ())
    validated(settings)
    model_file(run)
    if data not in SOURCES:
        check_exists(Path(data).expanduser())
    from noisylab.models.evaluate import check_output, evaluate, show

    check_output(output)
    show(evaluate(run, data, settings, split, trust_code), output)
