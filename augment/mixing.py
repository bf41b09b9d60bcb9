"""Mixup and CutMix as one operation: a partner for each image and a weight for each pixel."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from augment.ops import centres, send
from augment.parameters import Augmentation, Probability

UNMIXED = (1.0, 0.0, 0.0, 0.0, 0.0)


class MixPlan(NamedTuple):
    """Row i keeps the weight `shape[i, 0]` outside the box `shape[i, 1:]`, and none inside it.

    The box is (top, bottom, left, right). A single row of `shape` serves the whole batch.
    """

    partner: Tensor
    shape: Tensor

    def apply(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Mixed float images, and their class probabilities mixed by the mean pixel weight."""
        keep, top, bottom, left, right = self.shape.view(-1, 5, 1, 1).unbind(1)
        x, y = centres(images)
        weight = keep * ~((y > top) & (y < bottom) & (x > left) & (x < right))
        mixed = torch.lerp(images[self.partner].float(), images.float(), weight[:, None])
        return mixed, torch.lerp(targets[self.partner], targets, weight.mean((1, 2))[:, None])


class Mixer(Augmentation):
    """Draws λ ~ Beta(alpha, alpha) and a permutation, once for a batch unless `per_sample`.

    `dominant` takes max(λ, 1 − λ), as MixMatch does, so that a row stays mostly itself.
    """

    alpha: PositiveFloat = 1.0
    probability: Probability = 1.0
    dominant: bool = False
    per_sample: bool = False

    def plan(self, rows: int, images: Tensor, generator: np.random.Generator) -> MixPlan:
        """A plan for `rows` images that have the size and the device of `images`."""
        draws = rows if self.per_sample else 1
        keep = generator.beta(self.alpha, self.alpha, draws)
        if self.dominant:
            keep = np.maximum(keep, 1 - keep)
        shape = self.shapes(keep, np.array(images.shape[-2:]), generator)
        shape[generator.random(draws) >= self.probability] = UNMIXED
        return MixPlan(send(generator.permutation(rows), images), send(shape, images))

    def shapes(
        self, keep: np.ndarray, sides: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        raise NotImplementedError


class Mixup(Mixer):
    """Zhang et al., 2018: blend whole images."""

    def shapes(
        self, keep: np.ndarray, sides: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        return np.column_stack([keep, np.zeros((len(keep), 4))])


class CutMix(Mixer):
    """Yun et al., 2019: paste a box of area 1 − λ from the partner, clipped at the border."""

    probability: Probability = 0.5

    def shapes(
        self, keep: np.ndarray, sides: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        centre = np.floor(generator.random((len(keep), 2)) * sides)
        half = np.floor(sides * np.sqrt(1 - keep)[:, None] / 2)
        (top, left), (bottom, right) = (centre - half).T, (centre + half).T
        return np.column_stack([np.ones(len(keep)), top, bottom, left, right])
