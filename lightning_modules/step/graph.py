"""A step as a CUDA graph, which reads its batch from fixed tensors."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from datamodules.batch import Batch

Terms = tuple[tuple[str, ...], Tensor]  # names, and their values in one tensor
TRIAL_STEPS = 3


def tensors_in(batch: Batch) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(vars(batch)) if isinstance(leaf, Tensor)]


def standard_copy(batch: Batch) -> Batch:
    """A copy whose tensors have the usual strides.

    A batch is a slice of a block, whose size shows in its strides. The compiler would make a new
    program for every other set of strides.
    """

    def copy(tensor: Tensor) -> Tensor:
        return tensor.new_empty(tensor.shape).copy_(tensor)

    return replace(batch, **tree_map_only(Tensor, copy, vars(batch)))


def signature(batch: Batch) -> Hashable:
    """What a graph fixes about a batch."""
    shapes = tuple(tensor.shape for tensor in tensors_in(batch))
    return shapes, batch.unlabelled is None, tuple(batch.scalars)


@contextmanager
def host_reads_forbidden() -> Iterator[None]:
    """Finds a read from the device before capturing, as a failed capture can break CUDA."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)


def capture(work: Callable[[], Terms], device: torch.device) -> tuple[Callable[[], None], Terms]:
    """A function that repeats the kernels of `work`, and the tensors that it writes."""
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            # Compilation, cuDNN's choice of kernels and lazy allocations must precede the capture.
            for _ in range(TRIAL_STEPS - 1):
                work()
            with host_reads_forbidden():
                work()
            # Thread-local, as the loader's pinning thread and NCCL's watchdog go on calling CUDA.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                terms = work()
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    return graph.replay, terms


class GraphedStep:
    """Replays `work`. Capturing runs it, so the caller must put the module's state back."""

    def __init__(self, work: Callable[[Batch], Terms], weights: list[Tensor], batch: Batch) -> None:
        fixed = standard_copy(batch)
        self.inputs, self.signature = tensors_in(fixed), signature(batch)

        def from_no_gradient() -> Terms:
            for weight in weights:
                weight.grad = None
            return work(fixed)

        self.replay, self.terms = capture(from_no_gradient, batch.labels.device)
        # The graph always writes these tensors, whatever `.grad` is set to in between.
        self.gradients = [(weight, weight.grad) for weight in weights if weight.grad is not None]

    def __call__(self, batch: Batch) -> Terms:
        for fixed, tensor in zip(self.inputs, tensors_in(batch), strict=True):
            fixed.copy_(tensor)
        self.replay()
        for weight, gradient in self.gradients:
            weight.grad = gradient
        return self.terms
