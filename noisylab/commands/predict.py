"""`noisylab predict`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from noisylab.commands.arguments import TrustCode
from noisylab.commands.inputs import image_paths
from noisylab.errors import UserError
from noisylab.output.files import refuse_foreign
from noisylab.output.model_file import model_file

HEADER = re.compile(rb"(\xef\xbb\xbf)?path,label,probability,")


def predict(
    run: Annotated[Path, typer.Argument(help="A run or audit folder.")],
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    output: Annotated[
        Path | None, typer.Option(help="A CSV file, instead of the terminal.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Use float32 for every image, and not only close calls.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Give each image a label and class probabilities."""
    model_file(run)
    if output is not None:
        refuse_foreign(output, "a list of predictions", lambda old: HEADER.match(old) is not None)
    if not (paths := list(image_paths(images))):
        raise UserError("There are no image files in the folders named.")
    from noisylab.models.predict import write_predictions

    write_predictions(run, paths, output, exact, trust_code)
