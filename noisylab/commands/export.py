"""`noisylab export`."""

from pathlib import Path
from typing import Annotated

import typer

from noisylab.commands.arguments import TrustCode


def export(
    run: Annotated[Path, typer.Argument(help="A run or audit folder.")],
    output: Annotated[Path, typer.Argument(help="The file to write, such as model.onnx.")],
    trust_code: TrustCode = False,
) -> None:
    """Write a model as ONNX, once its logits agree with torch's."""
    from noisylab.models.export import export

    export(run, output, trust_code)
