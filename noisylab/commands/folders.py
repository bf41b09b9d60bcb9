"""`noisylab folders`."""

from pathlib import Path
from typing import Annotated

import typer


def folders(
    labels: Annotated[Path, typer.Argument(help="A list, such as a review's corrected.csv.")],
    output: Annotated[
        Path | None, typer.Argument(help="A new folder; by default beside the originals.")
    ] = None,
) -> None:
    """Copy the images of a list into class folders. The originals stay as they are."""
    from noisylab.audit.class_folders import write_class_folders

    write_class_folders(labels, output)
