"""A reviewed list as class folders."""

import logging
import os
import re
import shutil
import tempfile
from itertools import count
from pathlib import Path

from datamodules.discovery.layout import list_images
from datamodules.discovery.names import split_named
from datamodules.errors import first_few
from noisylab.audit.reviewed import COLUMN, RECORD, marks_of
from noisylab.errors import UserError
from noisylab.output.files import write_csv

log = logging.getLogger(__name__)
# What some system forbids in a name, or what would hide the folder or lead out of it.
UNFIT = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$')


def write_class_folders(labels: Path, output: Path | None) -> None:
    listing = list_images(labels)
    if listing.skipped:
        lost = first_few([f"{where}: {why}" for where, why in listing.skipped.items()])
        raise UserError(f"Nothing was copied, since the folders would lack these:{lost}")
    entries = listing.entries
    if unfit := sorted({repr(own.label) for own in entries if UNFIT.search(own.label)}):
        raise UserError(f"These classes cannot name a folder; rename them:{first_few(unfit)}")
    sources = [Path(os.path.abspath(listing.folder / own.path)) for own in entries]  # noqa: PTH100
    if output is None:
        common = Path(os.path.commonpath([source.parent for source in sources]))
        if not common.name:
            raise UserError("The images share no folder to stand beside; name the new one.")
        output = common.with_name(f"{common.name}-corrected")
    if output.exists():
        raise UserError(f"{output} exists; name a new folder.")
    by_split = any(own.split != "train" or split_named(own.label) for own in entries)

    output.parent.mkdir(parents=True, exist_ok=True)
    # Built aside and then renamed, so that a stopped copy never passes for the whole set.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.parent) as scratch:
        root = Path(scratch, "set")
        for entry, source in zip(entries, sources, strict=True):
            folder = root / (entry.split if by_split else "") / entry.label
            folder.mkdir(parents=True, exist_ok=True)
            names = (source.stem + f"-{n}" * (n > 1) + source.suffix for n in count(1))
            shutil.copy2(source, next(folder / own for own in names if not (folder / own).exists()))
        if marks := marks_of(entry.listed for entry in entries):
            write_csv(root / RECORD, [COLUMN], ([mark] for mark in sorted(marks)))
        root.rename(output)
    log.info("Copied %s images into %s.", f"{len(entries):,}", output)
