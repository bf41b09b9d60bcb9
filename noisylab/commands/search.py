"""`noisylab search`."""

from typing import Annotated

import typer

from noisylab.commands.arguments import ConfigFile, Overrides, checked
from noisylab.config.loading import parse_overrides
from noisylab.errors import needing


def search(
    config: ConfigFile = None,
    overrides: Overrides = None,
    candidate: Annotated[
        list[str] | None, typer.Option(help="An augment list to try, such as [crop,mixup].")
    ] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
    share: Annotated[
        float, typer.Option(min=0.01, max=0.95, help="Of the images, to train on.")
    ] = 0.3,
) -> None:
    """Choose the augmentation, with no clean labels. The same command again resumes."""
    settings = checked(config, overrides)
    candidates = [parse_overrides([f"augment={text}"])["augment"] for text in candidate or ()]
    with needing("search"):
        from noisylab.study.search import run_search

    run_search(settings, candidates, minutes, share)
