"""How version 2 read a user's folders and lists, where today's readers differ."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from datamodules.dataset import Dataset
from datamodules.decoding import Decoding
from datamodules.dicom import is_dicom
from datamodules.discovery.columns import NO_LABEL_HEADER, header_test
from datamodules.discovery.files import files_under
from datamodules.discovery.layout import list_images, lists_in
from datamodules.discovery.listing import LAYOUT_KEYS, Choices
from datamodules.discovery.names import in_class_order
from datamodules.discovery.usable import drop_missing
from datamodules.errors import DataError
from datamodules.sources.folder import bits_of, from_listing
from datamodules.tables import plain_name, read_tables
from noisylab.config.schema import Config
from noisylab.data.source import root_of, stored_side


def read_with(config: Config, choices: Choices) -> Dataset:
    listing, data = list_images(root_of(config), choices), config.data
    stats, listing.unlabelled = drop_missing(listing), []
    # Version 2 took DICOM files for no images.
    known = [not is_dicom(listing.folder / entry.path) for entry in listing.entries]
    listing.entries = [entry for entry, keep in zip(listing.entries, known, strict=True) if keep]
    classes = in_class_order(entry.label for entry in listing.entries)
    bits = bits_of(listing.folder, [entry.path for entry in listing.entries])
    side, decoding = stored_side(config) or 0, Decoding(data.fit or "crop", bits)
    return from_listing(listing, stats[known], classes, side, decoding, 1, data.resident_gib)


def former_label_columns(config: Config, choices: Choices) -> list[str]:
    """Those that version 2 took for labels in a list with no others, such as `group`."""
    root = root_of(config)
    files = lists_in(root, files_under(root), choices) if root.is_dir() else [root]
    tables = (
        t for file in files for t in read_tables(file, header_test(choices), choices.encoding)
    )
    return [
        name for t in tables for name in t.header if NO_LABEL_HEADER.fullmatch(plain_name(name))
    ]


def other_readings(config: Config) -> Iterator[Dataset]:
    """What version 2 may have made of the files. The run's fingerprint tells which it did.

    It took -1 and combined tags for classes, and any text that was not Unicode for Windows-1252.
    Beside class folders, it read nothing from a list.
    """
    given = Choices(**config.data.model_dump(include=set(LAYOUT_KEYS)))
    for by_folders, encoding in product((False, True), (None, "cp1252")):
        with suppress(DataError):
            if by_folders:
                yield read_with(config, replace(given, layout=given.layout or "folders"))
                return
            choices = replace(given, minus_one="class", several_tags="class", encoding=encoding)
            for column in (given.label_column, *former_label_columns(config, choices)):
                with suppress(DataError):
                    yield read_with(config, replace(choices, label_column=column))
