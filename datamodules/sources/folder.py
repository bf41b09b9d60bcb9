"""A user's own images: decoded once if they fit in memory, streamed if not."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from datamodules.cache import cached
from datamodules.dataset import Dataset, Split, fingerprint
from datamodules.errors import DataError, first_few
from datamodules.images import ImageFiles, PackedPaths
from datamodules.sources.listing import Listing, list_images
from datamodules.stores import check_skipped


def load(
    root: Path, side: int = 256, max_skipped: float = 0.01, resident_gib: float = 2.0
) -> Dataset:
    listing = list_images(root)
    folder, entries, skipped = listing.folder, listing.entries, dict(listing.skipped)
    total = len(entries) + len(skipped)
    check_skipped(skipped, total, max_skipped)
    classes = sorted({entry.label for entry in entries})
    if len(classes) < 2:
        raise DataError(f"Training needs at least two classes; {root} has {classes}.")

    stats = [(folder / entry.path).stat() for entry in entries]
    refuse_copies(listing, [stat.st_size for stat in stats])
    stamp = fingerprint(np.array([(stat.st_size, stat.st_mtime_ns) for stat in stats]))
    numbers = {label: number for number, label in enumerate(classes)}
    files = ImageFiles(folder, PackedPaths(entry.path for entry in entries), (side, side))
    whole = Split.of(files, np.array([numbers[entry.label] for entry in entries]))
    usable = np.ones(len(entries), bool)
    if np.prod(files.shape) <= resident_gib * 2**30:
        pixels, failures = decoded(files, stamp)
        # The pixels identify the data from here on, so copying the folder changes nothing.
        whole, stamp = replace(whole, images=pixels), ""
        usable[list(failures)] = False
        skipped |= {entries[row].path: reason for row, reason in failures.items()}
        check_skipped(skipped, total, max_skipped)

    names = np.array([entry.split for entry in entries])
    train, test, val = (
        whole.take(np.flatnonzero(usable & (names == name))) for name in ("train", "test", "val")
    )
    if not train:
        raise DataError(f"{root} has no readable training image.")
    return Dataset(
        classes,
        train,
        test or None,
        val or None,
        origin="your own images",
        folder=folder,
        skipped=skipped,
        stamp=stamp,
    )


def decoded(files: ImageFiles, stamp: str) -> tuple[np.ndarray, dict[int, str]]:
    def decode_all() -> dict[str, np.ndarray]:
        pixels, failures = files.read(np.arange(len(files)), torch.get_num_threads())
        return {"pixels": pixels, "failures": np.array(json.dumps(sorted(failures.items())))}

    version = fingerprint(files.paths.text.numpy(), stamp.encode())
    arrays = cached(f"pixels {files.folder.resolve()} {files.size}", version, decode_all)
    return arrays["pixels"], dict(json.loads(str(arrays["failures"])))


def refuse_copies(listing: Listing, sizes: list[int]) -> None:
    """A training file that is also evaluated on would inflate the accuracy."""
    sized = [pair for pair in zip(listing.entries, sizes, strict=True) if pair[1]]
    trained = {size for entry, size in sized if entry.split == "train"}
    # Only files whose size occurs on both sides are read.
    shared = trained & {size for entry, size in sized if entry.split != "train"}
    contents = [
        (entry, fingerprint((listing.folder / entry.path).read_bytes()))
        for entry, size in sized
        if size in shared
    ]
    training = {content: entry for entry, content in contents if entry.split == "train"}
    copies = [
        f"{entry.where} ({entry.split}) is the same file as {training[content].where} (train)"
        for entry, content in contents
        if entry.split != "train" and content in training
    ]
    if copies:
        raise DataError(f"Files are both trained and evaluated on:{first_few(copies)}")
