"""The study's basic augmentations: a random crop, and any one operation at a random magnitude."""

import math

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from augment.ops import OPERATIONS, SKIP, Generator, Sampling, apply_drawn, pick, send
from augment.parameters import Augmentation, GreyLevel, Probability

LEVELS = 31


class Crop(Augmentation):
    """Pad with black (by default an eighth of the side) and cut out a window of the old size.

    With `window`, cut out a square of that side instead, by default with no padding.
    """

    padding: NonNegativeInt | None = None
    window: PositiveInt | None = None

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        count, _, height, width = images.shape
        if self.padding is not None:
            above = beside = self.padding
        else:
            above, beside = (0, 0) if self.window else (math.ceil(height / 8), math.ceil(width / 8))
        padded = pad(images, (beside, beside, above, above))
        windows = padded.unfold(2, self.window or height, 1).unfold(3, self.window or width, 1)
        top, left = generator.random((count, 2)).T
        top, left = pick(top, windows.shape[2]), pick(left, windows.shape[3])
        rows = torch.arange(count, device=images.device)
        return windows[rows, :, send(top, images), send(left, images)]


class RandomOperation(Augmentation):
    """One operation, at a magnitude uniform over 31 levels up to `strength` of its range.

    By default it is always applied, or to half of the images if it has no magnitude.
    """

    operation: str
    probability: Probability | None = None
    strength: Probability = 1.0
    fill: GreyLevel = 128

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        operation = OPERATIONS[self.operation]
        usual = 0.5 if operation.weakest == operation.strongest else 1.0
        chance, level, coin = generator.random((len(images), 3)).T
        applied = chance < (usual if self.probability is None else self.probability)
        strength = self.strength * pick(level, LEVELS) / (LEVELS - 1)
        choice = np.where(applied, 0, SKIP)
        return apply_drawn(images, [operation], choice, strength, coin, Sampling(self.fill))
