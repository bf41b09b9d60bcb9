"""A user's own images: decoded once if they fit in memory, streamed if not."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from datamodules.cache import cached
from datamodules.dataset import Dataset, Split, fingerprint
from datamodules.decoding import Decoding, bits_used, may_be_deep
from datamodules.discovery.files import DEAD_LINK
from datamodules.discovery.layout import list_images
from datamodules.discovery.listing import Choices, Listing
from datamodules.discovery.names import in_class_order
from datamodules.errors import DataError, first_few
from datamodules.images import ImageFiles, PackedPaths
from datamodules.stores import check_skipped


def load(
    root: Path,
    side: int = 256,
    max_skipped: float = 0.01,
    resident_gib: float = 2.0,
    fit: str = "squeeze",
    choices: Choices | None = None,
) -> Dataset:
    choices = choices or Choices()
    listing = list_images(root, choices)
    stats = drop_missing(listing)
    folder, entries, skipped = listing.folder, listing.entries, listing.skipped
    total = len(entries) + len(skipped)
    check_skipped(skipped, total, max_skipped)
    classes = in_class_order((entry.label for entry in entries), choices.version)
    if len(classes) < 2:
        lost = first_few([f"{where}: {why}" for where, why in skipped.items()])
        raise DataError(f"Training needs at least two classes; {root} has {classes}.{lost}")

    refuse_copies(listing, stats[:, 0].tolist())
    stamp, paths = fingerprint(stats), PackedPaths(entry.path for entry in entries)
    decoding = Decoding(fit, 16 if choices.version == 1 else bits_of(folder, paths, stamp))
    numbers = {label: number for number, label in enumerate(classes)}
    files = ImageFiles(folder, paths, (side, side), decoding)
    whole = Split.of(files, np.array([numbers[entry.label] for entry in entries]))
    usable = np.ones(len(entries), bool)
    if np.prod(files.shape) <= resident_gib * 2**30:
        pixels, failures = decoded(files, stamp)
        if choices.version == 1:
            heic = (
                row for row, path in enumerate(paths) if path.lower().endswith((".heic", ".heif"))
            )
            failures |= dict.fromkeys(heic, "this run began before HEIC could be read")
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
    depth = f"; {decoding.bits}-bit values in 16-bit files" if decoding.bits < 16 else ""
    return Dataset(
        classes,
        train,
        test or None,
        val or None,
        origin="your own images",
        layout=listing.layout + depth,
        folder=folder,
        decoding=decoding,
        skipped=skipped,
        ignored=listing.ignored,
        stamp=stamp,
    )


def drop_missing(listing: Listing) -> np.ndarray:
    """Skip the entries that are no files, and return the size and the time of each other."""
    entries, listing.entries, stats = listing.entries, [], []
    for entry in entries:
        try:
            own = os.stat(os.path.join(listing.folder, entry.path))  # noqa: PTH116, PTH118
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            listing.skipped[entry.path] = DEAD_LINK if missing else str(error.strerror)
            continue
        if stat.S_ISREG(own.st_mode):
            listing.entries.append(entry)
            stats.append((own.st_size, own.st_mtime_ns))
        else:
            listing.skipped[entry.path] = "it is not a file"
    return np.array(stats)


def bits_of(folder: Path, paths: PackedPaths, stamp: str) -> int:
    """One scale for the set: a scale for each image would erase how bright it is."""

    def scan() -> dict[str, np.ndarray]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return {"bits": np.array(max(pool.map(bits_used, candidates)) or 16)}

    if not (candidates := may_be_deep(folder, list(paths))):
        return 16
    version = fingerprint(paths.text.numpy(), stamp.encode())
    return int(cached(f"bits {folder.resolve()}", version, scan)["bits"])


def decoded(files: ImageFiles, stamp: str) -> tuple[np.ndarray, dict[int, str]]:
    def decode_all() -> dict[str, np.ndarray]:
        pixels, failures = files.read(np.arange(len(files)), torch.get_num_threads())
        return {"pixels": pixels, "failures": np.array(json.dumps(sorted(failures.items())))}

    version = fingerprint(files.paths.text.numpy(), stamp.encode())
    arrays = cached(
        f"pixels {files.folder.resolve()} {files.size} {files.decoding}", version, decode_all
    )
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
