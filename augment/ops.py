"""The basic operations on uint8 NCHW batches, with one magnitude per image.

Each gives what torchvision gives for a single image. torchvision's own functions take one magnitude
per call, which would mean hundreds of calls for a policy that draws the magnitude too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.transforms.v2 import functional as tv


class Generator(Protocol):
    """Uniform draws with one row per image; a `numpy.random.Generator` is one.

    Drawing on the host keeps results the same on every device and never waits for a GPU.
    """

    def random(self, size: tuple[int, ...], /) -> np.ndarray: ...


Transform = Callable[[Tensor, Generator], Tensor]


@dataclass(frozen=True)
class Sampling:
    """How geometric operations read pixels, and the grey level of what they uncover."""

    fill: int = 0
    interpolation: str = "nearest"


def send(values: np.ndarray, like: Tensor) -> Tensor:
    """Host draws as a tensor on the device of `like`."""
    exact = values.astype(np.float32) if values.dtype.kind == "f" else values
    tensor = torch.from_numpy(np.ascontiguousarray(exact))
    # A copy from memory that is not pinned may wait for the GPU.
    return (tensor.pin_memory() if like.is_cuda else tensor).to(
        like.device, non_blocking=like.is_cuda
    )


def centres(images: Tensor) -> tuple[Tensor, Tensor]:
    """Pixel centres x (1, 1, W) and y (1, H, 1), measured from the top-left corner."""
    x = torch.arange(images.shape[-1], device=images.device) + 0.5
    y = torch.arange(images.shape[-2], device=images.device) + 0.5
    return x.view(1, 1, -1), y.view(1, -1, 1)


def resample(images: Tensor, x: Tensor, y: Tensor, sampling: Sampling) -> Tensor:
    """Fill each output pixel from the source position (x, y)."""
    count, _, height, width = images.shape
    x, y = x * (2 / width) - 1, y * (2 / height) - 1
    grid = torch.stack([axis.expand(count, height, width) for axis in (x, y)], dim=-1)
    # grid_sample pads with zeros, so shift the fill to zero and back.
    shifted = images.float().sub_(sampling.fill)
    sampled = grid_sample(shifted, grid, mode=sampling.interpolation, align_corners=False)
    return sampled.add_(sampling.fill).round_().to(torch.uint8)


def shear_x(images: Tensor, slope: Tensor, sampling: Sampling) -> Tensor:
    x, y = centres(images)
    return resample(images, x + slope[:, 0] * y, y, sampling)


def shear_y(images: Tensor, slope: Tensor, sampling: Sampling) -> Tensor:
    x, y = centres(images)
    return resample(images, x, y + slope[:, 0] * x, sampling)


def translate_x(images: Tensor, share: Tensor, sampling: Sampling) -> Tensor:
    x, y = centres(images)
    return resample(images, x - (share[:, 0] * images.shape[-1]).trunc(), y, sampling)


def translate_y(images: Tensor, share: Tensor, sampling: Sampling) -> Tensor:
    x, y = centres(images)
    return resample(images, x, y - (share[:, 0] * images.shape[-2]).trunc(), sampling)


def rotate(images: Tensor, degrees: Tensor, sampling: Sampling) -> Tensor:
    x, y = centres(images)
    middle_x, middle_y = images.shape[-1] / 2, images.shape[-2] / 2
    x, y, angle = x - middle_x, y - middle_y, degrees[:, 0].deg2rad()
    cos, sin = angle.cos(), angle.sin()
    return resample(images, cos * x + middle_x - sin * y, sin * x + middle_y + cos * y, sampling)


def enhance(images: Tensor, plain: Tensor, change: Tensor) -> Tensor:
    """Move away from the `plain` image by the factor 1 + change."""
    blended = images.float().mul_(1 + change).addcmul_(plain.float(), change, value=-1)
    return blended.clamp_(0, 255).to(torch.uint8)


def brightness(images: Tensor, change: Tensor, _: Sampling) -> Tensor:
    return enhance(images, images.new_zeros(()), change)


def color(images: Tensor, change: Tensor, _: Sampling) -> Tensor:
    return images if images.shape[1] == 1 else enhance(images, tv.rgb_to_grayscale(images), change)


def contrast(images: Tensor, change: Tensor, _: Sampling) -> Tensor:
    grey = tv.rgb_to_grayscale(images).float()
    return enhance(images, grey.mean((1, 2, 3), keepdim=True), change)


def sharpness(images: Tensor, change: Tensor, _: Sampling) -> Tensor:
    # torchvision's version sends its kernel to the device, and so waits for a GPU.
    wide, smooth = images.short(), images.clone()
    rows = wide[..., :-2, :] + wide[..., 1:-1, :] + wide[..., 2:, :]
    total = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * wide[..., 1:-1, 1:-1]
    smooth[..., 1:-1, 1:-1] = (total / 13).round_()
    return enhance(images, smooth, change)


def posterize(images: Tensor, bits: Tensor, _: Sampling) -> Tensor:
    return images & (256 - 2 ** (8 - bits.round().int())).to(torch.uint8)


def solarize(images: Tensor, threshold: Tensor, _: Sampling) -> Tensor:
    inverted = images.short() >= threshold.ceil().short()
    return images ^ (inverted.to(torch.uint8) * 255)


@dataclass(frozen=True)
class Operation:
    """A batch function and the magnitudes that strength 0 and strength 1 stand for."""

    apply: Callable[[Tensor, Tensor, Sampling], Tensor]
    weakest: float = 0.0
    strongest: float = 0.0
    signed: bool = False


# The ranges are AutoAugment's (Cubuk et al., 2019).
OPERATIONS = {
    "shear_x": Operation(shear_x, 0, 0.3, signed=True),
    "shear_y": Operation(shear_y, 0, 0.3, signed=True),
    "translate_x": Operation(translate_x, 0, 150 / 331, signed=True),
    "translate_y": Operation(translate_y, 0, 150 / 331, signed=True),
    "rotate": Operation(rotate, 0, 30, signed=True),
    "brightness": Operation(brightness, 0, 0.9, signed=True),
    "color": Operation(color, 0, 0.9, signed=True),
    "contrast": Operation(contrast, 0, 0.9, signed=True),
    "sharpness": Operation(sharpness, 0, 0.9, signed=True),
    "posterize": Operation(posterize, 8, 4),
    "solarize": Operation(solarize, 256, 0),
    "autocontrast": Operation(lambda images, *_: tv.autocontrast(images)),
    "equalize": Operation(lambda images, *_: tv.equalize(images)),
    "invert": Operation(lambda images, *_: tv.invert(images)),
    "flip": Operation(lambda images, *_: tv.horizontal_flip(images)),
}
SKIP = -1
CPU_PIXELS = 256 * 32 * 32


def apply_drawn(
    images: Tensor,
    operations: Sequence[Operation],
    choice: np.ndarray,
    strength: np.ndarray,
    coin: np.ndarray,
    sampling: Sampling,
) -> Tensor:
    """Give image i `operations[choice[i]]` (nothing for SKIP), in one call per operation.

    `strength` is in [0, 1]; the uniform `coin` decides the sign of a signed magnitude.
    """
    result = images.clone()
    # A GPU pays for each call, and a CPU for temporaries that outgrow its cache.
    at_once = max(1, CPU_PIXELS // images.shape[2:].numel()) if images.is_cpu else len(images)
    for number, operation in enumerate(operations):
        rows = np.flatnonzero(choice == number)
        if not len(rows):
            continue
        magnitude = operation.weakest + (operation.strongest - operation.weakest) * strength[rows]
        if operation.signed:
            magnitude = np.where(coin[rows] < 0.5, -magnitude, magnitude)
        index, magnitudes = send(rows, images), send(magnitude, images).view(-1, 1, 1, 1)
        for part, levels in zip(index.split(at_once), magnitudes.split(at_once), strict=True):
            result.index_copy_(
                0, part, operation.apply(images.index_select(0, part), levels, sampling)
            )
    return result


def pick(uniform: np.ndarray, options: int) -> np.ndarray:
    """Uniform draws as integers below `options`."""
    return (uniform * options).astype(np.int64)
