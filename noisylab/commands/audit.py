"""`noisylab audit`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from noisylab.commands.arguments import Overrides, TrustCode
from noisylab.config.loading import parse_overrides


def audit(
    path: Annotated[
        Path, typer.Argument(help="An image folder, a list, an .npz, or a finished run.")
    ],
    overrides: Overrides = None,
    method: Annotated[
        Literal["auto", "features", "finetune"],
        typer.Option(help="auto fine-tunes on a GPU, and uses frozen features without one."),
    ] = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Find the labels that are probably wrong, and write a page to review them on."""
    settings = parse_overrides(overrides or ())
    from noisylab.audit.command import run_audit

    run_audit(path, settings, method, trust_code)
