"""What processes exchange. Every function does nothing in a single process."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor


class SharedBatches(DDPStrategy):
    """Lightning's DDP without the module wrapper.

    The wrapper expects every weight in every backward pass, where a method trains one network at a
    time, and it cannot see into a CUDA graph. The step averages gradients itself instead.
    """

    def _get_process_group_backend(self) -> str:
        # Windows has no NCCL, which Lightning would choose for any GPU.
        return super()._get_process_group_backend() if dist.is_nccl_available() else "gloo"

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            tensor.data.copy_(from_first(tensor.data.contiguous()))


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def summed(tensor: Tensor) -> Tensor:
    if processes() > 1:
        dist.all_reduce(tensor)
    return tensor


def largest(tensor: Tensor) -> Tensor:
    if processes() > 1:
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor


def from_first(tensor: Tensor) -> Tensor:
    """Rank zero's values, for results whose rounding could differ between machines."""
    if processes() > 1:
        dist.broadcast(tensor, 0)
    return tensor


def average(tensors: Sequence[Tensor], share: float) -> None:
    """Replace `tensors` by their mean over processes, in which this one has the weight `share`."""
    if processes() > 1 and tensors:
        flat = summed(torch.cat([tensor.flatten() for tensor in tensors]).mul_(share))
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))
