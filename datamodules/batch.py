"""What a method asks the datamodule for, and what it gets."""

import zlib
from dataclasses import dataclass

import numpy as np
from torch import Tensor


def generator(seed: int, epoch: int, purpose: str) -> np.random.Generator:
    """The source of every draw: no global state, so resume and run order change nothing."""
    return np.random.default_rng([seed, epoch, zlib.crc32(purpose.encode())])


@dataclass(frozen=True)
class Pass:
    """One shuffled walk of one network over `labelled` training samples (None: all of them).

    Each of `views` names a transform and gives every sample one independently drawn image. With
    `chained`, later views start from the first one instead of the stored image. A batch also takes
    as many `unlabelled` samples, which are reshuffled whenever they run out.
    """

    network: int = 0
    labelled: np.ndarray | None = None
    unlabelled: np.ndarray | None = None
    views: tuple[str, ...] = ("train",)
    chained: bool = False
    mixed_views: int = 1
    batch_multiple: int = 1


@dataclass
class Batch:
    """This process's rows of one step. It holds given labels only, never true ones."""

    views: Tensor  # uint8, (view, sample, channel, height, width)
    labels: Tensor
    indices: Tensor
    unlabelled: Tensor | None = None  # views, like `views`
    network: int = 0
    step: int = 0  # within the pass
    full: bool = True  # False for a ragged batch
    share: float = 1.0  # this process's part of the global batch
    rows_to_mix: int = 0
    mix: tuple[Tensor, ...] = ()  # the plan, set by a mixing callback

    @property
    def images(self) -> Tensor:
        return self.views[0]
