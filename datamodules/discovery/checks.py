"""Refusing a listing that contradicts itself."""

import os
from functools import cache

from datamodules.discovery.listing import Choices, Entry, Listing
from datamodules.discovery.names import WHOLE_NUMBER
from datamodules.errors import DataError, first_few


def unambiguous(listing: Listing, choices: Choices, to_train: bool) -> list[Entry]:
    """The entries without exact repeats, or an error that names every conflict."""
    problems: list[str] = []
    files: dict[tuple[str, ...], Entry] = {}
    labels: dict[str, Entry] = {}
    real_folder = cache(lambda directory: os.path.realpath(listing.folder / directory))
    for entry in listing.entries:
        directory, _, name = entry.path.rpartition("/")
        labels.setdefault(entry.label, entry)
        apart = (entry.label, entry.split) if choices.auditing else ()
        first = files.setdefault((real_folder(directory), name, *apart), entry)
        if first.label != entry.label:
            problems.append(
                f"{entry.where}: {entry.path} is {entry.label!r} here "
                f"and {first.label!r} in {first.where}"
            )
        elif first.split != entry.split:
            problems.append(
                f"{entry.where}: {entry.path} is in {entry.split} here "
                f"and in {first.split} in {first.where}"
            )

    trained = {entry.label for entry in listing.entries if entry.split == "train"}
    spellings: dict[str | int, Entry] = {}
    for label, entry in labels.items():
        number = WHOLE_NUMBER.fullmatch(label)
        spelt = spellings.setdefault(int(label) if number else label.casefold(), entry)
        if spelt is not entry:
            how = "are the same number" if number else "differ only in case"
            problems.append(f"{entry.where}: {label!r} and {spelt.label!r} ({spelt.where}) {how}")
        elif to_train and label not in trained:
            problems.append(
                f"{entry.where}: the {entry.split} class {label!r} has no training image"
            )
    if problems:
        raise DataError(f"The labels are ambiguous:{first_few(problems)}")
    return list(files.values())
