"""`noisylab grid`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from noisylab.commands.arguments import Overrides
from noisylab.config.loading import parse_overrides


def grid(
    study: Annotated[
        Path, typer.Argument(help="A study file, such as configs/studies/table3.yaml.")
    ],
    overrides: Overrides = None,
    row: Annotated[
        list[str] | None, typer.Option(help="Only rows like this; * is a wildcard.")
    ] = None,
    column: Annotated[list[str] | None, typer.Option(help="Only columns like this.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Run this seed; repeat for more.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and list the cells.")] = False,
    per_device: Annotated[int | None, typer.Option(min=1, help="Runs at once on a device.")] = None,
    cluster: Annotated[
        Literal["slurm", "local"] | None, typer.Option(help="Submit through submitit.")
    ] = None,
    cluster_option: Annotated[
        list[str] | None, typer.Option(help="KEY=VALUE for submitit, such as slurm_partition=gpu.")
    ] = None,
) -> None:
    """Run every cell of a study. The same command again finishes what is left."""
    from noisylab.study.cells import expand
    from noisylab.study.grid import list_cells, run_grid

    folder, cells = expand(
        study, parse_overrides(overrides or ()), row or (), column or (), seed or ()
    )
    if dry_run:
        list_cells(folder, cells)
    else:
        run_grid(study, folder, cells, per_device, cluster, parse_overrides(cluster_option or ()))
