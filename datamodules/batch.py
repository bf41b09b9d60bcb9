"""What a method asks the datamodule for, and what it gets."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from torch import Tensor


def generator(seed: int, epoch: int, purpose: str) -> np.random.Generator:
    """The source of every draw: no global state, so resume and run order change nothing."""
    return np.random.default_rng([seed, epoch, zlib.crc32(purpose.encode())])


@dataclass(frozen=True)
class Pass:
    """One shuffled pass of one network over `labelled` training samples (None: all of them).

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
    step: int = 0  # within the pass; a loss is given neither this nor `share`
    full: bool = True  # False for a ragged batch
    share: float = 1.0  # this process's part of the global batch
    rows_to_mix: int = 0
    mix: tuple[Tensor, ...] = ()  # the plan, set by a mixing callback
    scalars: dict[str, Tensor] = field(default_factory=dict)  # from `Method.scalars`

    @property
    def images(self) -> Tensor:
        return self.views[0]


class TrainingData(Protocol):
    """What a method may know of its data: images of any split, and the given training labels."""

    num_classes: int
    batch_size: int
    given_labels: np.ndarray
    # Where known, a number that a sample shares with its copies, and one with all related samples.
    copies: np.ndarray | None
    groups: np.ndarray | None

    @property
    def features(self) -> Tensor:
        """For a `frozen` method: a row for each training sample, on the device."""

    @property
    def labels(self) -> Tensor:
        """`given_labels`, on the device."""

    @property
    def passes(self) -> Sequence[Pass]:
        """Those of the current epoch."""

    def set_passes(self, passes: Sequence[Pass]) -> None: ...

    def size_of(self, split: str) -> int: ...

    def has_view(self, name: str) -> bool:
        """Whether any transform was given for the view."""

    def balanced_sample(self, size: int | None, epoch: int, purpose: str) -> np.ndarray:
        """Up to `size` training indices, an equal number at most from each given label."""

    def scoring_batches(
        self, split: str, indices: np.ndarray | None = None, view: str | None = None
    ) -> Iterable[Batch]:
        """A split's images, or some of them; unaugmented unless a `view` is named."""

    def check_unreadable(self) -> None: ...
