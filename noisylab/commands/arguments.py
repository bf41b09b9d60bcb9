"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from noisylab.config.loading import Settings, load
from noisylab.config.resolving import validated

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as noise.rate=0.8."),
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", help="A YAML file, or a built-in one's name.")
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import the user's code that the run's folder names.")
]


def checked(config: Path | None, overrides: list[str] | None) -> Settings:
    """A wrong key or value is found here, before torch is imported."""
    settings = load(config, overrides or ())
    validated(settings)
    return settings
