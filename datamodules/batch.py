"""What a method asks the datamodule for, and what it gets."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from torch import Tensor

from datamodules.errors import DataError

PLAIN_VIEW = "plain"  # the view that no transform is applied to
# Some samples of a split: their indices, or a boolean for every sample.
Selection = np.ndarray | Tensor | Sequence[int]


def generator(seed: int, epoch: int, purpose: str) -> np.random.Generator:
    """The source of every draw. It has no global state, so resuming a run changes no draw."""
    return np.random.default_rng([seed, epoch, zlib.crc32(purpose.encode())])


def as_indices(selection: Selection, size: int, name: str) -> np.ndarray:
    """A selection from `size` samples as indices. `name` is what an error calls it."""
    values = np.asarray(selection.cpu() if isinstance(selection, Tensor) else selection)
    if values.dtype == bool and values.shape == (size,):
        return np.flatnonzero(values)
    if values.ndim != 1 or (len(values) and values.dtype.kind not in "iu"):
        raise DataError(
            f"{name} must be a list of indices or a mask of {size} booleans, but it holds "
            f"{values.dtype} values shaped {values.shape}."
        )
    if len(outside := values[(values < 0) | (values >= size)]):
        raise DataError(f"{name} holds the index {outside[0]}, but there are {size} samples.")
    return values.astype(np.int64)


@dataclass(frozen=True)
class Pass:
    """One shuffled pass of one network over `labelled` training samples (None: all of them).

    Each of `views` names a transform and gives every sample one independently drawn image. With
    `chained`, later views start from the first one instead of the stored image. A batch also takes
    as many `unlabelled` samples, which are reshuffled whenever they run out.

    A mixing plan covers `mixed_views` images of each sample, and with `mix_unlabelled` those of the
    unlabelled samples too. A batch is `batch_multiple` times the usual size.
    """

    network: int = 0
    labelled: Selection | None = None
    unlabelled: Selection | None = None
    views: tuple[str, ...] = ("train",)
    chained: bool = False
    mixed_views: int = 1
    batch_multiple: int = 1
    mix_unlabelled: bool = True


@dataclass
class Batch:
    """This process's rows of one step. It holds given labels only, never true ones."""

    # (view, sample, channel, height, width) as uint8, or from a frozen network
    # (view, sample, 1, 1, feature) as float32
    views: Tensor
    labels: Tensor
    indices: Tensor
    unlabelled: Tensor | None = None  # the views of the unlabelled samples
    network: int = 0
    step: int = 0  # within the pass; a loss is given neither this nor `share`
    full: bool = True  # False for a ragged batch
    share: float = 1.0  # this process's part of the global batch
    rows_to_mix: int = 0
    mix: tuple[Tensor, ...] = ()  # the plan, set by a mixing callback
    scalars: dict[str, Tensor] = field(default_factory=dict)  # from `Method.scalars`
    unlabelled_indices: Tensor | None = None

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
        """Under a frozen network: a row for each training sample, on the device."""

    @property
    def labels(self) -> Tensor:
        """`given_labels`, on the device."""

    @property
    def passes(self) -> Sequence[Pass]:
        """Those of the current epoch, with every selection as an array of indices."""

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
