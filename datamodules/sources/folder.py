"""A user's own images: decoded once if they fit in memory, streamed if not."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from datamodules.cache import cached
from datamodules.content import file_contents, stamp_of
from datamodules.dataset import NO_CLASS, Dataset, Split, fingerprint
from datamodules.decoding import Decoding, bits_used, may_be_deep
from datamodules.discovery.listing import Choices, Listing
from datamodules.discovery.usable import usable_images
from datamodules.errors import DataError, check_skipped, first_few
from datamodules.images import ImageFiles, PackedPaths


def load(
    root: Path,
    side: int = 256,
    max_skipped: float = 0.01,
    resident_gib: float = 2.0,
    fit: str = "fold",
    choices: Choices | None = None,
) -> Dataset:
    choices = choices or Choices()
    listing, stats, classes = usable_images(root, choices, max_skipped)
    if not choices.auditing:
        refuse_copies(listing, stats[:, 0].tolist())
    decoding = Decoding(fit, bits_of(listing.folder, [entry.path for entry in listing.entries]))
    return from_listing(listing, stats, classes, side, decoding, max_skipped, resident_gib)


def from_listing(
    listing: Listing,
    stats: np.ndarray,
    classes: list[str],
    side: int,
    decoding: Decoding,
    max_skipped: float,
    resident_gib: float,
) -> Dataset:
    """`stats` are the sizes and times that `drop_missing` gives."""
    entries, skipped = listing.entries + listing.unlabelled, listing.skipped
    total, stamp = len(entries) + len(skipped), fingerprint(stats)
    numbers = {label: number for number, label in enumerate(classes)}
    paths = PackedPaths(entry.path for entry in entries)
    files = ImageFiles(listing.folder, paths, (side, side), decoding)
    whole = Split.of(files, np.array([numbers.get(entry.label, NO_CLASS) for entry in entries]))
    if any(entry.group for entry in entries):
        # An image with no group forms a group by itself.
        groups = [entry.group or f"\0{row}" for row, entry in enumerate(entries)]
        whole = replace(whole, groups=np.unique(groups, return_inverse=True)[1])
    usable = np.ones(len(entries), bool)
    if np.prod(files.shape) <= resident_gib * 2**30:
        pixels, failures = decoded(files)
        # The pixels identify the data from here on, so copying the folder changes nothing.
        whole, stamp = replace(whole, images=pixels), ""
        usable[list(failures)] = False
        skipped |= {entries[row].path: reason for row, reason in failures.items()}
        check_skipped(skipped, total, max_skipped)

    names = np.array([entry.split if entry.label else "" for entry in entries])
    train, test, val, unlabelled = (
        whole.take(np.flatnonzero(usable & (names == name)))
        for name in ("train", "test", "val", "")
    )
    if not train:
        raise DataError(f"{listing.folder} has no readable training image.")
    depth = f"; {decoding.bits}-bit values in 16-bit files" if decoding.bits < 16 else ""
    listed, votes = [entry.listed for entry in entries], [entry.votes for entry in entries]
    return Dataset(
        classes,
        train,
        test or None,
        val or None,
        origin="your own images",
        layout=listing.layout + depth,
        folder=listing.folder,
        decoding=decoding,
        skipped=skipped,
        ignored=listing.ignored,
        stamp=stamp,
        listed=listed if any(listed) else None,
        votes=votes if any(votes) else None,
        unlabelled=unlabelled or None,
        split_of_unlabelled={id_: entries[id_].split for id_ in unlabelled.ids.tolist()},
    )


def bits_of(folder: Path, paths: list[str]) -> int:
    """One scale for the set: a scale for each image would erase how bright it is."""
    if not (candidates := may_be_deep(folder, paths)):
        return 16
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:

        def scan(rows: np.ndarray) -> list[bytes]:
            return [bytes([bits]) for bits in pool.map(bits_used, (candidates[n] for n in rows))]

        found = cached("bits", [stamp_of(str(path.absolute())) for path in candidates], scan)
        return max(bits[0] for bits in found if bits) or 16


def decoded(files: ImageFiles) -> tuple[np.ndarray, dict[int, str]]:
    pixels, failures = np.zeros(files.shape, np.uint8), {}

    def decode_some(rows: np.ndarray) -> list[bytes | None]:
        block, failed = files.read(rows, torch.get_num_threads())
        failures.update(failed)
        return [
            None if n in failed else image.tobytes() for n, image in zip(rows, block, strict=True)
        ]

    contents = file_contents(files.folder, list(files.paths))
    for row, value in enumerate(
        cached(f"pixels {files.size} {files.decoding}", contents, decode_some)
    ):
        if value is not None:
            pixels[row] = np.frombuffer(value, np.uint8).reshape(files.shape[1:])
    return pixels, dict(sorted(failures.items()))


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
