"""What a judge makes of the labels of each split."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.dataset import NO_CLASS, Split
from datamodules.noise import transition_counts
from lightning_modules.posterior import mass_on, posterior, smoothed


class Opinion(NamedTuple):
    """A value for each sample."""

    clean: np.ndarray  # the probability that its label is right; NaN if that cannot be judged
    suggested: np.ndarray
    runner_up: np.ndarray  # the likeliest class other than the given one
    predicted: np.ndarray  # by the saved model
    held_out: np.ndarray  # the class by a model that never saw the label, or `NO_CLASS`

    @classmethod
    def of(cls, blocks: Iterable[tuple[Tensor, Tensor]], transition: Tensor) -> "Opinion":
        """By Bayes' rule, from blocks of logits with their given labels."""
        parts = []
        for logits, labels in blocks:
            beliefs = posterior(logits.softmax(1), labels, transition)
            others = logits.scatter(1, labels[:, None], -torch.inf)
            best = (scores.argmax(1) for scores in (beliefs, others, logits, logits))
            parts.append((mass_on(beliefs, labels), *best))
        return cls(*(torch.cat(column).numpy() for column in zip(*parts, strict=True)))

    @classmethod
    def without_judging(cls, suggested: np.ndarray) -> "Opinion":
        count = len(suggested)
        return cls(
            np.full(count, np.nan), suggested, suggested, suggested, np.full(count, NO_CLASS)
        )


def counted_transition(suggested: np.ndarray, given: np.ndarray, classes: int) -> Tensor:
    """For a method that gives no transition matrix: its suggestions against the given labels."""
    return smoothed(torch.from_numpy(transition_counts(suggested, given, classes)).float())


class Part(NamedTuple):
    name: str
    split: Split
    opinion: Opinion
    typicality: np.ndarray  # NaN where it is unknown
    is_shifted: bool = False  # whether its images are unlike the training images

    @property
    def paths(self) -> list[str]:
        """Images in an array are named by split and row."""
        return list(self.split.paths or (f"{self.name}/{row}" for row in self.split.ids))


class Annotator(NamedTuple):
    annotator: str
    labels: int
    estimated_error_rate: float


class Verdicts(NamedTuple):
    parts: list[Part]  # the training ones first
    least_typicality: float = np.nan
    interval: tuple[float, float] | None = None  # of the share of wrong training labels
    caution: str | None = None
    inseparable: Sequence[tuple[int, int]] = ()
    annotators: Sequence[Annotator] = ()
