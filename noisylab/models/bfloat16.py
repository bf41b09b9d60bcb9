"""Whether a network runs faster on this CPU in bfloat16."""

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

# Below this many operations in a batch's forward pass, the casts cost what bfloat16 saves.
FEWEST_FLOPS = 4e7


def has_native_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


@torch.no_grad()
def gains_from_bfloat16(network: nn.Module, images: Tensor, batch_size: int) -> bool:
    """A fixed rule (docs/speed.md). Timing both could choose differently from run to run."""
    parts = list(network.modules())
    grouped = any(isinstance(part, nn.Conv2d) and part.groups > 1 for part in parts)
    if grouped and any(isinstance(part, nn.BatchNorm2d) for part in parts):
        return False  # MobileNets and EfficientNets take twice as long in it.
    with FlopCounterMode(display=False) as counter:
        network.eval()(images)
    network.train()
    return counter.get_total_flops() / len(images) * batch_size >= FEWEST_FLOPS
