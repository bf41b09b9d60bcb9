"""`noisylab preview`."""

from pathlib import Path
from typing import Annotated

import typer

from noisylab.commands.arguments import ConfigFile, Overrides, checked


def preview(
    config: ConfigFile = None,
    overrides: Overrides = None,
    output: Annotated[Path, typer.Option(help="The picture to write.")] = Path("preview.png"),
) -> None:
    """Draw real samples under each augmentation, and the noise's transition matrix."""
    settings = checked(config, overrides)
    from noisylab.run.preview import write_preview

    write_preview(settings, output)
