"""`noisylab export`."""

from pathlib import Path
from typing import Annotated

import typer

from noisylab.commands.arguments import TrustCode
from noisylab.errors import UserError
from noisylab.output.model_file import model_file


def export(
    run: Annotated[Path, typer.Argument(help="A run or audit folder.")],
    output: Annotated[Path, typer.Argument(help="The file to write, such as model.onnx.")],
    trust_code: TrustCode = False,
) -> None:
    """Write a model as ONNX, once its logits agree with torch's."""
    if output.suffix.lower() != ".onnx":
        raise UserError(f"The model is exported as ONNX, so {output} must end in .onnx.")
    model_file(run)
    from noisylab.models.export import export

    export(run, output, trust_code)
