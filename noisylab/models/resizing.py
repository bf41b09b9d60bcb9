"""The way from a decoded picture to the network, in operations that ONNX can hold.

Pillow's bilinear resampling is linear and separable, so each axis is one matrix product. ONNX's own
Resize would not do: many runtimes lack its antialiasing, and it cannot crop between pixels.
"""

import torch
from torch import Tensor, nn

from datamodules.loaders import Frame


def resampling_matrix(centres: Tensor, count: int, scale: Tensor) -> Tensor:
    """From the pixels at `centres` to `count` others, `scale` apart and about the same middle."""
    targets = centres.mean() + scale * (torch.arange(count) - (count - 1) / 2)
    weights = (1 - (targets[:, None] - centres).abs() / scale.clamp_min(1)).clamp_min(0)
    return weights / weights.sum(1, keepdim=True)


def resampled(pixels: Tensor, size: tuple[int, int], crop: bool = False) -> Tensor:
    """With `crop`, both axes get the same scale, and the longer one loses its ends."""
    rows, columns = (torch.arange(length).float() for length in pixels.shape[2:])
    down, across = (rows[-1] + 1) / size[0], (columns[-1] + 1) / size[1]
    if crop:
        down = across = torch.minimum(down, across)
    pixels = rounded(pixels @ resampling_matrix(columns, size[1], across).T)
    return rounded(resampling_matrix(rows, size[0], down) @ pixels)


def rounded(pixels: Tensor) -> Tensor:
    """Pillow rounds after each axis, and halves upwards. The margin absorbs the sums' errors."""
    return (pixels + 0.501).floor()


class Resizing(nn.Module):
    """Does what `decode` and then `frame` do. It takes and gives NCHW floats from 0 to 1."""

    def __init__(self, size: tuple[int, int], fit: str, frame: Frame) -> None:
        super().__init__()
        self.size, self.crop, self.frame = size, fit == "crop", frame

    def forward(self, images: Tensor) -> Tensor:
        pixels = resampled(255 * images, self.size, self.crop)
        if (side := self.frame.side) and self.frame.whole:
            return resampled(pixels, (side, side)) / 255
        return self.frame(pixels) / 255
