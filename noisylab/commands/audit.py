"""`noisylab audit`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from datamodules.discovery.listing import NoClasses
from noisylab.commands.arguments import Overrides, TrustCode
from noisylab.commands.inputs import check_own_data
from noisylab.config.audit import data_at
from noisylab.config.loading import merged, parse_overrides
from noisylab.config.resolving import validated
from noisylab.run.folder import RunFolder
from noisylab.run.specification import Specification


def audit(
    path: Annotated[
        Path, typer.Argument(help="An image folder, a list, Parquet, an .npz, or a finished run.")
    ],
    overrides: Overrides = None,
    method: Annotated[
        Literal["auto", "features", "finetune"],
        typer.Option(help="finetune also trains the whole network on the corrected labels."),
    ] = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Find wrong labels, copies and off-topic images, and write a page to review them on."""
    settings = parse_overrides(overrides or ())
    validated(settings)
    if not Specification.read(RunFolder(path)):
        with suppress(NoClasses):
            check_own_data(merged(data_at(path), settings), auditing=True)
    from noisylab.audit.command import run_audit

    run_audit(path, settings, method == "finetune", trust_code)
