"""Batches for training and for scoring, cut from blocks that are augmented whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import center_crop, resize

from datamodules.batch import Batch, Pass, generator
from datamodules.decoding import Decoding
from datamodules.stores import Store

# Augmentation costs a fixed number of kernel launches per call, so blocks are large. The size is
# part of what a seed means: it must not depend on the hardware.
BLOCK_PIXELS = 8192 * 32 * 32
MOST_SCORED = 2000  # images in one batch

Transform = Callable[[Tensor, Any], Tensor]


@dataclass(frozen=True)
class Shard:
    """This process's place among those that share each batch."""

    rank: int = 0
    world: int = 1

    def bounds(self, rows: int) -> slice:
        return slice(rows * self.rank // self.world, rows * (self.rank + 1) // self.world)


class SharedDraws:
    """Draws for a whole block and keeps this process's rows.

    Every image then gets the same draws, however many processes share the batch.
    """

    def __init__(self, source: np.random.Generator, local_rows: np.ndarray) -> None:
        self.source, self.local_rows = source, local_rows

    def random(self, size: tuple[int, ...], /) -> np.ndarray:
        return self.source.random((len(self.local_rows), *size[1:]))[self.local_rows]


def cut(order: np.ndarray, size: int, smallest: int) -> list[np.ndarray]:
    """Batches of `size`. A tail under `smallest` joins the last one: BatchNorm needs two rows."""
    return np.split(order, range(size, len(order) - smallest + 1, size))


class Frame(NamedTuple):
    """The side that networks are given. Photos are stored larger, which leaves room to crop."""

    side: int | None = None
    whole: bool = False  # An image that no transform has cropped is shrunk, not cut.

    def __call__(self, images: Tensor) -> Tensor:
        if self.side is None:
            return images
        return (resize if self.whole else center_crop)(images, [self.side, self.side])


def frame_for(side: int | None, decoding: Decoding | None) -> Frame:
    return Frame(side, whole=decoding is not None and decoding.fit != "crop")


@dataclass
class TrainLoader:
    """The batches of `passes`, one pass after the other."""

    store: Store
    labels: Tensor
    passes: Sequence[Pass]
    transforms: Mapping[str, Sequence[Transform]]
    batch_size: int
    frame: Frame
    shard: Shard
    seed: int
    # Asked when iteration starts: after a resume Lightning builds the loader an epoch early.
    epoch: Callable[[], int]
    limit: float = 1.0  # of each pass: a whole number of batches, or a share of them

    def __len__(self) -> int:
        by_pass = (self.batches(self.samples(plan), plan) for plan in self.passes)
        return sum(len(self.limited(batches)) for batches in by_pass)

    def limited(self, batches: list[np.ndarray]) -> list[np.ndarray]:
        whole = isinstance(self.limit, int)
        return batches[: int(self.limit) if whole else max(1, int(self.limit * len(batches)))]

    def __iter__(self) -> Iterator[Batch]:
        for number, plan in enumerate(self.passes):
            yield from self.run_pass(plan, generator(self.seed, self.epoch(), f"pass {number}"))

    def samples(self, plan: Pass) -> np.ndarray:
        return np.arange(len(self.labels)) if plan.labelled is None else np.asarray(plan.labelled)

    def batches(self, order: np.ndarray, plan: Pass) -> list[np.ndarray]:
        return cut(order, self.batch_size * plan.batch_multiple, 2 * self.shard.world)

    def run_pass(self, plan: Pass, draws: np.random.Generator) -> Iterator[Batch]:
        labelled = self.limited(self.batches(draws.permutation(self.samples(plan)), plan))
        steps = [[rows] for rows in labelled]
        if plan.unlabelled is not None:
            rounds = (
                self.batches(draws.permutation(pool), plan) for pool in cycle([plan.unlabelled])
            )
            endless = (rows for batches in rounds for rows in batches)
            steps = [
                list(pair) for pair in zip(labelled, islice(endless, len(labelled)), strict=True)
            ]

        size = self.batch_size * plan.batch_multiple
        _, height, width, _ = self.store.shape
        per_block = max(1, BLOCK_PIXELS // (height * width * size * len(steps[0])))
        starts = range(0, len(steps), per_block)
        groups = [[rows for step in steps[i : i + per_block] for rows in step] for i in starts]
        masks = [np.concatenate([self.local_rows(len(rows)) for rows in group]) for group in groups]
        requests = [np.concatenate(g)[mask] for g, mask in zip(groups, masks, strict=True)]

        blocks = self.store.blocks(requests, substitute=True)
        for start, mask, (images, indices) in zip(starts, masks, blocks, strict=True):
            views, labels = self.views(images, plan, SharedDraws(draws, mask)), self.labels[indices]
            end = 0
            for number, step in enumerate(steps[start : start + per_block], start):
                counts = [len(rows[self.shard.bounds(len(rows))]) for rows in step]
                first, middle, end = end, end + counts[0], end + sum(counts)
                yield Batch(
                    views=views[:, first:middle].contiguous(),
                    labels=labels[first:middle],
                    indices=indices[first:middle],
                    unlabelled=views[:, middle:end].contiguous() if len(step) > 1 else None,
                    network=plan.network,
                    step=number,
                    full=all(len(rows) in (size, 0) for rows in step),
                    share=counts[0] / len(step[0]),
                    rows_to_mix=plan.mixed_views
                    * (sum(counts) if plan.mix_unlabelled else counts[0]),
                    unlabelled_indices=indices[middle:end] if len(step) > 1 else None,
                )

    def local_rows(self, rows: int) -> np.ndarray:
        mask = np.zeros(rows, bool)
        mask[self.shard.bounds(rows)] = True
        return mask

    def views(self, images: Tensor, plan: Pass, draws: SharedDraws) -> Tensor:
        views: list[Tensor] = []
        for name in plan.views:
            view = views[0] if plan.chained and views else images
            for transform in self.transforms.get(name, ()):
                view = transform(view, draws)
            views.append(self.frame(view))
        return torch.stack(views)


@dataclass
class ScoringLoader:
    """Samples in order, each on exactly one process.

    Processes take whole batches in turn, so a sample's neighbours, and with them the rounding of
    its logits, do not depend on the device count.
    """

    store: Store
    labels: Tensor
    indices: np.ndarray
    frame: Frame
    shard: Shard
    transforms: Sequence[Transform] = ()
    seed: int = 0
    epoch: int = 0
    input_size: int | None = None

    def __post_init__(self) -> None:
        _, height, width, _ = self.store.shape
        area = max(height * width, (self.input_size or 0) ** 2)
        # Large batches keep a GPU busy; small ones stay in a CPU's cache.
        pixels, fewest = (2000, 128) if self.labels.is_cuda else (250, 8)
        self.size = min(MOST_SCORED, max(fewest, pixels * 32 * 32 // area))
        batches = np.split(self.indices, range(self.size, len(self.indices), self.size))
        self.requests = [rows for rows in batches[self.shard.rank :: self.shard.world] if len(rows)]

    def __len__(self) -> int:
        return len(self.requests)

    def __iter__(self) -> Iterator[Batch]:
        blocks = self.store.blocks(self.requests, substitute=False)
        for request, (images, indices) in zip(self.requests, blocks, strict=True):
            if len(indices):
                draws = generator(self.seed, self.epoch, f"scoring from {request[0]}")
                for transform in self.transforms:
                    images = transform(images, draws)
                views = self.frame(images)[None].contiguous()
                yield Batch(views, self.labels[indices], indices, full=len(indices) == self.size)
