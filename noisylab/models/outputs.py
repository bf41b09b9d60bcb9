"""A network's outputs for many images, in batches."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from datamodules.images import ImageFiles
from lightning_modules.step.engine import cudnn_tuning

BATCH_PIXELS = 16 * 224 * 224


@torch.no_grad()
def outputs_for(
    network: Callable[[Tensor], Tensor],
    images: np.ndarray | ImageFiles,
    device: torch.device,
    side: int | None = None,
    rows: np.ndarray | None = None,
) -> tuple[Tensor, dict[int, str]]:
    """`network` on all `rows`, and why any could not be read. `side` is the size it works at."""
    rows = np.arange(len(images)) if rows is None else rows
    pixels = side * side if side else images.shape[1] * images.shape[2]
    size = max(1, min(512, BATCH_PIXELS // pixels)) * (1 if device.type == "cpu" else 8)
    outputs = torch.empty(0)
    failures: dict[int, str] = {}
    for start in range(0, len(rows), size):
        if isinstance(images, ImageFiles):
            block, failed = images.read(rows[start : start + size], torch.get_num_threads())
            failures |= failed
        else:
            block = images[rows[start : start + size]]
        with cudnn_tuning(False):
            batch = network(torch.from_numpy(block).to(device).permute(0, 3, 1, 2))
        if start == 0:
            outputs = torch.empty(len(rows), batch.shape[1])
        outputs[start : start + size] = batch.cpu()
    return outputs, failures
