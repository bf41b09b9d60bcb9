"""Policies that draw their operations per image, and Cutout."""

from dataclasses import replace
from functools import cache
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torchvision import transforms

from augment.basic import LEVELS
from augment.ops import OPERATIONS, SKIP, Generator, Operation, Sampling, apply_drawn, pick, send
from augment.parameters import Augmentation, GreyLevel


def rescaled(**ranges: tuple[float, float]) -> dict[str, Operation]:
    return {
        name: replace(OPERATIONS[name], weakest=weakest, strongest=strongest)
        for name, (weakest, strongest) in ranges.items()
    }


@cache
def policy_table(policy: str) -> np.ndarray:
    """torchvision's sub-policies as [sub-policy, slot] -> (operation, probability, level)."""
    numbers = {name.replace("_", ""): number for number, name in enumerate(OPERATIONS)}
    table = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy)).policies
    return np.array([[(numbers[op.lower()], p, level or 0) for op, p, level in s] for s in table])


class AutoAugment(Augmentation):
    """Cubuk et al., 2019: one of 25 learned pairs of operations for each image."""

    policy: Literal["cifar10", "imagenet", "svhn"] = "cifar10"
    fill: GreyLevel = 128

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        table, operations = policy_table(self.policy), list(OPERATIONS.values())
        sub_policies = table[pick(generator.random((len(images),)), len(table))]
        for slot in range(2):
            number, probability, level = sub_policies[:, slot].T
            chance, coin = generator.random((len(images), 2)).T
            choice = np.where(chance < probability, number, SKIP)
            images = apply_drawn(images, operations, choice, level / 9, coin, Sampling(self.fill))
        return images


RAND_OPERATIONS = {
    name: operation for name, operation in OPERATIONS.items() if name not in ("invert", "flip")
} | rescaled(solarize=(255, 0))


class RandAugment(Augmentation):
    """Cubuk et al., 2020, as torchvision has it: `count` of 14 operations, one the identity."""

    count: PositiveInt = 2
    magnitude: Annotated[int, Field(ge=0, lt=LEVELS)] = 9

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        operations = list(RAND_OPERATIONS.values())
        strength = np.full(len(images), self.magnitude / (LEVELS - 1))
        for _ in range(self.count):
            which, coin = generator.random((len(images), 2)).T
            choice = pick(which, len(operations) + 1) + SKIP
            images = apply_drawn(images, operations, choice, strength, coin, Sampling())
        return images


TRIVIAL_OPERATIONS = RAND_OPERATIONS | rescaled(
    **dict.fromkeys(
        ["shear_x", "shear_y", "brightness", "color", "contrast", "sharpness"], (0, 0.99)
    ),
    # torchvision shifts by up to 32 pixels whatever the size; this is that range on CIFAR.
    translate_x=(0, 1),
    translate_y=(0, 1),
    rotate=(0, 135),
    posterize=(8, 2),
)


class TrivialAugment(Augmentation):
    """Müller and Hutter, 2021: one operation at a uniform magnitude from wide ranges."""

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        operations = list(TRIVIAL_OPERATIONS.values())
        which, level, coin = generator.random((len(images), 3)).T
        choice = pick(which, len(operations) + 1) + SKIP
        strength = pick(level, LEVELS) / (LEVELS - 1)
        return apply_drawn(images, operations, choice, strength, coin, Sampling())


AUGMIX_OPERATIONS = rescaled(
    autocontrast=(0, 0),
    equalize=(0, 0),
    posterize=(4, 0),
    solarize=(256, 0),
    rotate=(0, 30),
    shear_x=(0, 0.3),
    shear_y=(0, 0.3),
    translate_x=(0, 1 / 3),
    translate_y=(0, 1 / 3),
)
# AugMix rounds these magnitudes down to whole bits, grey levels and degrees.
AUGMIX_STEPS = {"posterize": 4, "solarize": 256, "rotate": 30}


class AugMix(Augmentation):
    """Hendrycks et al., 2020: a random blend of the image and three chains of operations.

    `jsd` asks standard training for the paper's consistency loss between two such views.
    """

    # Level 10 would posterize to zero bits; the draw stays below it.
    severity: Annotated[float, Field(ge=0.1, le=10)] = 3
    width: PositiveInt = 3
    jsd: bool = False

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        # Normalised exponentials are Dirichlet(1, ..., 1), and Beta(1, 1) is uniform.
        weights = -np.log1p(-generator.random((len(images), self.width)))
        blend = generator.random((len(images), 1))
        weights = blend * weights / weights.sum(1, keepdims=True)
        mixed = images * send(1 - blend, images).view(-1, 1, 1, 1)
        for weight in weights.T:
            mixed.addcmul_(self.chain(images, generator), send(weight, images).view(-1, 1, 1, 1))
        return mixed.round_().to(torch.uint8)

    def chain(self, images: Tensor, generator: Generator) -> Tensor:
        operations = list(AUGMIX_OPERATIONS.values())
        steps = np.array([AUGMIX_STEPS.get(name, 2**30) for name in AUGMIX_OPERATIONS])
        depth = 1 + pick(generator.random((len(images),)), 3)
        for position in range(3):
            which, level, coin = generator.random((len(images), 3)).T
            number = pick(which, len(operations))
            strength = (0.1 + level * (self.severity - 0.1)) / 10
            strength = np.floor(strength * steps[number]) / steps[number]
            choice = np.where(position < depth, number, SKIP)
            images = apply_drawn(
                images, operations, choice, strength, coin, Sampling(0, "bilinear")
            )
        return images


class Cutout(Augmentation):
    """DeVries and Taylor, 2017: one square, clipped at the border, in the data's mean colour.

    The mean colour is what zeroing after normalisation gives, to the nearest grey level.
    """

    size: PositiveInt = 16
    mean: tuple[float, ...] = (0.5,)

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        def span(uniform: np.ndarray, side: int) -> Tensor:
            start = send(pick(uniform, side) - self.size // 2, images)[:, None]
            position = torch.arange(side, device=images.device)
            return (position >= start) & (position < start + self.size)

        down, across = generator.random((len(images), 2)).T
        rows, columns = span(down, images.shape[2]), span(across, images.shape[3])
        inside = rows[:, None, :, None] & columns[:, None, None, :]
        colour = send(np.round(np.array(self.mean) * 255).astype(np.uint8), images)
        return torch.where(inside, colour.view(1, -1, 1, 1), images)
