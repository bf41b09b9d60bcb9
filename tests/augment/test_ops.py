"""Each operation against torchvision applied to a single image."""

import math

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as tv

from augment.ops import OPERATIONS, Sampling, apply_drawn

FILL = 128


def affine(image, translate=(0, 0), shear=(0, 0)):
    degrees = [math.degrees(math.atan(slope)) for slope in shear]
    return tv.affine(image, 0, list(translate), 1.0, degrees, fill=FILL, center=[0, 0])


REFERENCES = {
    "shear_x": lambda x, m: affine(x, shear=(m, 0)),
    "shear_y": lambda x, m: affine(x, shear=(0, m)),
    "translate_x": lambda x, m: affine(x, translate=(int(m * x.shape[2]), 0)),
    "translate_y": lambda x, m: affine(x, translate=(0, int(m * x.shape[1]))),
    "rotate": lambda x, m: tv.rotate(x, m, fill=FILL),
    "brightness": lambda x, m: tv.adjust_brightness(x, 1 + m),
    "color": lambda x, m: tv.adjust_saturation(x, 1 + m),
    "contrast": lambda x, m: tv.adjust_contrast(x, 1 + m),
    "sharpness": lambda x, m: tv.adjust_sharpness(x, 1 + m),
    "posterize": lambda x, m: tv.posterize(x, round(m)),
    "solarize": lambda x, m: tv.solarize(x, math.ceil(m)),
    "autocontrast": lambda x, m: tv.autocontrast(x),
    "equalize": lambda x, m: tv.equalize(x),
    "invert": lambda x, m: tv.invert(x),
    "flip": lambda x, m: tv.horizontal_flip(x),
}


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 17, 40)])
@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_matches_torchvision(name, shape):
    """Within one grey level (two for sharpness), on all but 1% of pixels for geometric ties."""
    draws, operation = np.random.default_rng(0), OPERATIONS[name]
    images = torch.from_numpy(draws.integers(20, 230, (12, *shape), np.uint8))
    strength, coin = draws.uniform(0.05, 1, 12), draws.random(12)
    ours = apply_drawn(images, [operation], np.zeros(12), strength, coin, Sampling(FILL))
    magnitudes = operation.weakest + (operation.strongest - operation.weakest) * strength
    magnitudes = np.where(operation.signed & (coin < 0.5), -magnitudes, magnitudes)
    for image, result, magnitude in zip(images, ours, magnitudes.tolist(), strict=True):
        gap = (result.int() - REFERENCES[name](image, magnitude).int()).abs()
        ties = 0.01 if name.startswith(("shear", "rotate")) else 0
        assert (gap > (2 if name == "sharpness" else 1)).float().mean() <= ties
