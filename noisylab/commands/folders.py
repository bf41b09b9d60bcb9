"""`noisylab folders`."""

from pathlib import Path
from typing import Annotated

import typer

from datamodules.discovery.listing import Choices


def folders(
    labels: Annotated[Path, typer.Argument(help="A list, such as a review's corrected.csv.")],
    output: Annotated[
        Path | None, typer.Argument(help="A new folder; by default beside the originals.")
    ] = None,
    group_column: Annotated[
        str | None, typer.Option(help="The list's column of groups, if it is not called group.")
    ] = None,
) -> None:
    """Copy the images of a list into class folders. The originals stay as they are."""
    from noisylab.audit.class_folders import write_class_folders

    write_class_folders(labels, output, Choices(group_column=group_column))
