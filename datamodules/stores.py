"""Where a loader gets pixels: from the device, or streamed from files."""

import logging
import signal
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from datamodules.errors import check_skipped
from datamodules.images import ImageFiles

log = logging.getLogger(__name__)
CHUNK = 32


class Block(NamedTuple):
    images: Tensor  # (sample, channel, height, width), on the device
    indices: Tensor


def send(indices: np.ndarray, device: torch.device) -> Tensor:
    tensor, overlap = torch.from_numpy(indices), device.type == "cuda"
    return (tensor.pin_memory() if overlap else tensor).to(device, non_blocking=overlap)


class ResidentImages:
    """A whole set on the device."""

    def __init__(self, images: np.ndarray, device: torch.device) -> None:
        self.device, self.shape = device, images.shape
        self.images = torch.from_numpy(images).to(device).permute(0, 3, 1, 2).contiguous()

    def blocks(self, requests: Sequence[np.ndarray], substitute: bool) -> Iterator[Block]:
        for rows in requests:
            indices = send(rows, self.device)
            yield Block(self.images.index_select(0, indices), indices)


class Chunk(NamedTuple):
    rows: np.ndarray
    spares: np.ndarray | None  # rows that may stand in for unreadable ones; None leaves those out


class Decoder(Dataset):
    """What a worker does: decode and resize a few files."""

    def __init__(self, files: ImageFiles) -> None:
        self.files = files

    def __getitem__(self, chunk: Chunk) -> tuple[Tensor, Tensor, dict[int, str]]:
        rows, spares = chunk
        pixels, failures = self.files.read(rows)
        good = ~np.isin(rows, list(failures))
        order = np.flatnonzero(good)
        if spares is not None and not len(order):
            pixels, failed = self.files.read(spares)
            rows, order = spares, np.flatnonzero(~np.isin(spares, list(failed)))
            failures |= failed
        if spares is not None and len(order):
            # Ranks must take the same steps with the same shapes, so a neighbour stands in.
            order = np.where(good, np.arange(len(good)), np.resize(order, len(good)))
        return torch.from_numpy(pixels[order]), torch.from_numpy(rows[order]), failures


def stop_quietly(worker: int) -> None:
    """Drop the inherited handler: a worker ends without a traceback only on KeyboardInterrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


class StreamedImages:
    """Files decoded by DataLoader workers, a few blocks ahead of the step."""

    def __init__(
        self,
        files: ImageFiles,
        device: torch.device,
        workers: int,
        skipped: dict[str, str],
    ) -> None:
        self.files, self.device, self.skipped = files, device, skipped
        self.shape = files.shape
        self.requested = 0
        # The same workers serve every pass, since forking a large process is slow for both sides.
        self.chunks: list[Chunk] = []
        self.loader = DataLoader(
            Decoder(files),
            batch_size=None,
            sampler=self.chunks,
            num_workers=workers,
            persistent_workers=workers > 0,
            prefetch_factor=4 if workers else None,
            worker_init_fn=stop_quietly,
            pin_memory=device.type == "cuda",
            # Left alone, it would draw a seed from the global generator that dropout uses.
            generator=torch.Generator(),
        )

    def blocks(self, requests: Sequence[np.ndarray], substitute: bool) -> Iterator[Block]:
        """A block per request. Unreadable images are left out, or with `substitute` replaced."""
        parts = [np.split(rows, range(CHUNK, len(rows), CHUNK)) for rows in requests]
        spares = requests[0][:CHUNK] if substitute else None
        self.chunks[:] = [Chunk(rows, spares) for part in parts for rows in part]
        decoded, overlap = iter(self.loader), self.device.type == "cuda"
        for request, part in zip(requests, parts, strict=True):
            images, indices = [], []
            for pixels, rows, failures in islice(decoded, len(part)):
                self.report(failures)
                images.append(pixels.to(self.device, non_blocking=overlap))
                indices.append(rows.to(self.device, non_blocking=overlap))
            self.requested += len(request)
            if substitute and sum(map(len, images)) < len(request):
                check_skipped(self.skipped, len(self.files), limit=0)
            yield Block(torch.cat(images).permute(0, 3, 1, 2).contiguous(), torch.cat(indices))

    def close(self) -> None:
        """End the workers now: left to the cycle collector, each one takes five seconds."""
        vars(self).pop("loader", None)

    def report(self, failures: dict[int, str]) -> None:
        for row, reason in failures.items():
            path = self.files.paths[row]
            if path not in self.skipped:
                log.warning("Skipping %s: %s", path, reason)
                self.skipped[path] = reason


Store = ResidentImages | StreamedImages
