"""What processes exchange. Every function does nothing in a single process."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, nn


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


class SharedBuffers:
    """Passes on what each process writes into a module's buffers during a pass.

    A value that one process changed, such as a sample's row, reaches the others as it is. A value
    that several changed, such as BatchNorm's running mean, becomes their mean.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        several = processes() > 1
        self.before = {name: b.clone() for name, b in module.named_buffers()} if several else {}

    def merge(self) -> None:
        if not self.before:
            return
        buffers = {name: self.module.get_buffer(name) for name in self.before}
        # Double precision holds every count and float32 exactly, and one exchange serves them all.
        old, new = (
            torch.cat([tensor.flatten().double() for tensor in side.values()])
            for side in (self.before, buffers)
        )
        written = ~torch.isclose(old, new, rtol=0, atol=0, equal_nan=True)
        total, writers = summed(torch.stack([new.where(written, 0), written.double()]))
        merged = torch.where(writers > 0, total / writers, old)
        parts = merged.split([buffer.numel() for buffer in buffers.values()])
        for buffer, part in zip(buffers.values(), parts, strict=True):
            buffer.copy_(part.view(buffer.shape))
