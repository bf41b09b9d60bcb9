"""A reviewed list as class folders."""

import logging
import os
import re
import shutil
import tempfile
from itertools import count
from pathlib import Path

from datamodules.discovery.layout import list_images
from datamodules.discovery.listing import ORIGINAL_LABEL, Choices
from datamodules.discovery.names import split_named
from datamodules.errors import first_few
from noisylab.audit.reviewed import COLUMN, RECORDS
from noisylab.errors import UserError
from noisylab.output.files import write_csv

log = logging.getLogger(__name__)
# What some system forbids in a name, or what would hide the folder or lead out of it.
UNFIT = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$')


def write_class_folders(labels: Path, output: Path | None, choices: Choices | None = None) -> None:
    listing = list_images(labels, choices)
    if listing.skipped:
        lost = first_few([f"{where}: {why}" for where, why in listing.skipped.items()])
        raise UserError(f"Nothing was copied, since the folders would lack these:{lost}")
    entries = listing.entries
    if unfit := sorted({repr(entry.label) for entry in entries if UNFIT.search(entry.label)}):
        raise UserError(f"These classes cannot name a folder; rename them:{first_few(unfit)}")
    sources = [Path(os.path.abspath(listing.folder / entry.path)) for entry in entries]  # noqa: PTH100
    if output is None:
        common = Path(os.path.commonpath([source.parent for source in sources]))
        if not common.name:
            raise UserError("The images share no folder to stand beside; name the new one.")
        output = common.with_name(f"{common.name}-corrected")
    if output.exists():
        raise UserError(f"{output} exists; name a new folder.")
    by_split = any(entry.split != "train" or split_named(entry.label) for entry in entries)

    output.parent.mkdir(parents=True, exist_ok=True)
    # Built aside and then renamed, so that a stopped copy never passes for the whole set.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.parent) as scratch:
        root, details = Path(scratch, "set"), []
        for entry, source in zip(entries, sources, strict=True):
            folder = root / (entry.split if by_split else "") / entry.label
            folder.mkdir(parents=True, exist_ok=True)
            names = (source.stem + f"-{n}" * (n > 1) + source.suffix for n in count(1))
            target = next(folder / name for name in names if not (folder / name).exists())
            shutil.copy2(source, target)
            cells = [
                entry.listed.cell(name) if entry.listed else "" for name in (ORIGINAL_LABEL, COLUMN)
            ]
            details.append([target.relative_to(root).as_posix(), entry.group, *cells])
        if any(any(row[1:]) for row in details):
            write_csv(root / RECORDS[0], ["path", "group", ORIGINAL_LABEL, COLUMN], details)
        root.rename(output)
    log.info("Copied %s images into %s.", f"{len(entries):,}", output)
    if listing.unlabelled:
        log.info("%s without a label were left out.", f"{len(listing.unlabelled):,}")
