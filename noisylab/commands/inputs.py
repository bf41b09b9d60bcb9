"""Checks of a command's input that run before torch is imported, which takes seconds."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from datamodules.discovery.files import files_under
from datamodules.discovery.listing import LAYOUT_KEYS, Choices
from datamodules.discovery.usable import usable_images
from noisylab.config.loading import Settings
from noisylab.config.resolving import draft_of
from noisylab.errors import UserError


def check_exists(path: Path) -> None:
    if not path.exists():
        raise UserError(f"{path} does not exist.")


def check_own_data(settings: Settings, auditing: bool = False) -> None:
    """Whatever is wrong with the settings, or with the layout and labels of a user's images."""
    data = draft_of(settings).data
    root = Path(data.root).expanduser()
    if data.name == "folder":
        choices = Choices(**data.model_dump(include=set(LAYOUT_KEYS)), auditing=auditing)
        usable_images(root, choices, data.max_skipped)
    elif data.name == "arrays" and not root.is_file():
        raise UserError(f"{root} is not a file.")


def image_paths(sources: Sequence[Path]) -> Iterator[str]:
    for source in sources:
        check_exists(source)
        if source.is_dir():
            yield from (str(source / name) for name in files_under(source).images)
        else:
            yield str(source)
