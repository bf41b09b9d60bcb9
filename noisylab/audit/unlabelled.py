"""An audit of images that have no classes, for copies and poor quality."""

import numpy as np

from datamodules.copies.groups import Pictures
from datamodules.dataset import NO_CLASS, Dataset, Split
from datamodules.decoding import Decoding
from datamodules.discovery.listing import Listing
from datamodules.errors import DataError
from datamodules.images import ImageFiles, PackedPaths
from datamodules.sources.folder import bits_of
from noisylab.audit.findings import Findings
from noisylab.audit.quality import quality_of
from noisylab.audit.reviewed import marks_in
from noisylab.audit.verdicts import Opinion, Part, Verdicts
from noisylab.config.schema import Config


def without_classes(listing: Listing, config: Config) -> Findings:
    """`listing` has one class at most. No network is needed."""
    entries = listing.entries + listing.unlabelled
    paths, classes = (
        [entry.path for entry in entries],
        [entry.label for entry in listing.entries[:1]],
    )
    decoding = Decoding("stretch", bits_of(listing.folder, paths))
    files = ImageFiles(listing.folder, PackedPaths(paths), (1, 1), decoding)
    whole = Split.of(files, np.array([0 if entry.label else NO_CLASS for entry in entries]))
    dataset = Dataset(
        classes,
        whole,
        decoding=decoding,
        folder=listing.folder,
        skipped=listing.skipped,
        ignored=listing.ignored,
        listed=[entry.listed for entry in entries],
        split_of_unlabelled={id_: entry.split for id_, entry in enumerate(entries)},
    )
    pictures = Pictures(dataset, [whole])
    if not (read := pictures.measures()["read"]).all():
        _, failures = files.read(np.flatnonzero(~read))
        dataset.skipped.update({paths[row]: reason for row, reason in failures.items()})
        if not read.any():
            raise DataError(f"No image in {listing.folder} can be read: {failures[0]}")
        pictures = Pictures(dataset, [whole := whole.take(np.flatnonzero(read))])
    opinion = Opinion.without_judging(whole.labels)
    verdicts = Verdicts([Part("unlabelled", whole, opinion, np.full(len(whole), np.nan))])
    quality = quality_of(pictures.measures(), [len(whole)])
    return Findings(dataset, verdicts, pictures.copies(), quality, marks_in(config, dataset))
