"""`noisylab predict`."""

from pathlib import Path
from typing import Annotated

import typer

from noisylab.commands.arguments import TrustCode


def predict(
    run: Annotated[Path, typer.Argument(help="A run or audit folder.")],
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    output: Annotated[
        Path | None, typer.Option(help="A CSV file, instead of the terminal.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Give each image a label and class probabilities."""
    from noisylab.models.predict import write_predictions

    write_predictions(run, images, output, trust_code)
