"""The listed images that exist. This imports no torch, so that a command can check them first."""

import os
import stat
from pathlib import Path

import numpy as np

from datamodules.discovery.files import DEAD_LINK
from datamodules.discovery.layout import list_images
from datamodules.discovery.listing import NO_LABEL, Choices, Listing, NoClasses
from datamodules.discovery.names import in_class_order
from datamodules.errors import check_skipped, first_few


def drop_missing(listing: Listing) -> np.ndarray:
    """Skip the entries that are no files, and return the size and the time of each other."""
    entries, listing.entries, stats = listing.entries, [], []
    for entry in entries:
        try:
            status = os.stat(os.path.join(listing.folder, entry.path))  # noqa: PTH116, PTH118
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            listing.skipped[entry.path] = DEAD_LINK if missing else str(error.strerror)
            continue
        if stat.S_ISREG(status.st_mode):
            listing.entries.append(entry)
            stats.append((status.st_size, status.st_mtime_ns))
        else:
            listing.skipped[entry.path] = "it is not a file"
    return np.array(stats)


def usable_images(
    root: Path, choices: Choices, max_skipped: float
) -> tuple[Listing, np.ndarray, list[str]]:
    """The listing, what `drop_missing` gives for it, and the classes."""
    listing = list_images(root, choices)
    if not choices.auditing:
        listing.ignored |= {entry.path: NO_LABEL for entry in listing.unlabelled}
        listing.unlabelled = []
    stats = drop_missing(listing)
    check_skipped(listing.skipped, len(listing.entries) + len(listing.skipped), max_skipped)
    classes = in_class_order(entry.label for entry in listing.entries)
    if len(classes) < 2:
        lost = first_few([f"{where}: {why}" for where, why in listing.skipped.items()])
        raise NoClasses(
            f"Training needs at least two classes; {root} has {classes}.{lost}", listing
        )
    return listing, stats, classes
