"""Every file under a folder: an image, a table, or something to leave out with a reason."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from datamodules.decoding import is_image
from datamodules.errors import DataError
from datamodules.tables import TABLE_SUFFIXES

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".jp2", ".heic", ".heif", ".dcm", ".dicom"),
)
# Other files are opened to see whether they are images. Annotation files come in thousands, so
# these kinds are not.
NEVER_IMAGES = (
    *TABLE_SUFFIXES,
    ".json",
    ".xml",
    ".xmp",
    ".yaml",
    ".npy",
    ".pt",
    ".html",
    ".parquet",
)
NOT_AN_IMAGE = "it is not an image in a format that can be read"
DEAD_LINK = "it is a link to a file that does not exist"


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


@dataclass
class Files:
    """Paths are relative to the folder that was searched."""

    images: list[str] = field(default_factory=list)
    others: dict[str, str] = field(default_factory=dict)  # why each is left out


def files_under(folder: Path, recursive: bool = True) -> Files:
    """An image is also known by its content, whatever its name ends in."""

    def fail(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}.")

    found, seen = Files(), set()
    for directory, children, names in os.walk(folder, onerror=fail, followlinks=True):
        prefix = "".join(f"{part}/" for part in Path(directory).relative_to(folder).parts)
        if (real := os.path.realpath(directory)) in seen:
            found.others[prefix], children[:] = "it links to a folder that is read already", []
            continue
        seen.add(real)
        found.others |= {f"{prefix}{c}/": "it is hidden" for c in children if is_clutter(c)}
        children[:] = sorted(child for child in children if recursive and not is_clutter(child))
        for name in sorted(names):
            lower = name.lower()
            if is_clutter(name):
                found.others[prefix + name] = "it is hidden"
            elif lower.endswith(IMAGE_SUFFIXES) or (
                not lower.endswith(NEVER_IMAGES) and is_image(Path(directory, name))
            ):
                found.images.append(prefix + name)
            else:
                dead = not lower.endswith(NEVER_IMAGES) and not Path(directory, name).exists()
                found.others[prefix + name] = DEAD_LINK if dead else NOT_AN_IMAGE
    return found
