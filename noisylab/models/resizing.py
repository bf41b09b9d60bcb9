"""The way from a decoded picture to the network, in operations that ONNX can hold.

Pillow's bilinear resampling is linear and separable, so each axis is one matrix product. ONNX's own
Resize would not do: many runtimes lack its antialiasing, and it cannot crop between pixels.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from datamodules.decoding import LONGEST_UNFOLDED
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


def folding_matrices(centres: Tensor, count: int, other_length: Tensor) -> Tensor:
    """One axis's matrix for each half of a folded picture."""
    length, half = centres[-1] + 1, (count + 1) // 2
    along = resampling_matrix(centres, 2 * count, length / (2 * count)).view(2, count, -1)
    narrow = resampling_matrix(centres, half, length / half)
    across = torch.stack(
        [pad(narrow, (0, 0, 0, count - half)), pad(narrow[: count - half], (0, 0, half, 0))]
    )
    whole = resampling_matrix(centres, count, length / count).expand(2, -1, -1)
    is_long, is_short = (
        length > LONGEST_UNFOLDED * other_length,
        other_length > LONGEST_UNFOLDED * length,
    )
    return torch.where(is_long, along, torch.where(is_short, across, whole))


def folded(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """As `decoding.fold`. The matrices carry the choice, so that the graph has no branch."""
    rows, columns = (torch.arange(length).float() for length in pixels.shape[2:])
    height, width = rows[-1] + 1, columns[-1] + 1
    down, across = (
        folding_matrices(rows, size[0], width),
        folding_matrices(columns, size[1], height),
    )
    first, second = (rounded(down[half] @ rounded(pixels @ across[half].T)) for half in (0, 1))
    # Each half is zero where the other lies, and without a fold the two are the same.
    return torch.maximum(first, second)


def rounded(pixels: Tensor) -> Tensor:
    """Pillow rounds after each axis, and halves upwards. The margin absorbs the sums' errors."""
    return (pixels + 0.501).floor()


class Resizing(nn.Module):
    """Does what `decode` and then `frame` do. It takes and gives NCHW floats from 0 to 1."""

    def __init__(self, size: tuple[int, int], fit: str, frame: Frame) -> None:
        super().__init__()
        self.size, self.fit, self.frame = size, fit, frame

    def forward(self, images: Tensor) -> Tensor:
        if self.fit == "fold":
            pixels = folded(255 * images, self.size)
        else:
            pixels = resampled(255 * images, self.size, crop=self.fit == "crop")
        if (side := self.frame.side) and self.frame.whole:
            return resampled(pixels, (side, side)) / 255
        return self.frame(pixels) / 255
