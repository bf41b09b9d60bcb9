"""`noisylab dashboard`."""

from pathlib import Path
from typing import Annotated

import typer

from noisylab.errors import needing


def dashboard(
    entity: Annotated[str, typer.Option(help="Your W&B user or team.")],
    project: str = "noisylab",
    runs: Annotated[Path, typer.Option(help="Its runs decide the sections.")] = Path("runs"),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the layout only.")] = False,
) -> None:
    """Create a W&B workspace that compares runs by method, augmentation and noise."""
    with needing("dashboard"):
        from noisylab.study.dashboard import create_dashboard

    create_dashboard(entity, project, runs, dry_run)
