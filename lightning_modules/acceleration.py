"""Running a loss function as an optimiser step: eagerly, compiled, or replayed as a CUDA graph.

A loss function takes the network to train, then other networks, tensors, named tuples of tensors
and constants, and returns named terms, of which `loss` is minimised. It knows nothing of this file.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor, nn

from datamodules.batch import Batch
from lightning_modules.distributed import average, processes

Loss = Callable[..., dict[str, Tensor]]
Terms = tuple[tuple[str, ...], Tensor]
TRIAL_STEPS = 3


def tensors_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, tuple):
            yield from tensors_in(argument)


def copied(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return type(argument)(*map(copied, argument))
    return argument.clone() if isinstance(argument, Tensor) else argument


def signature(argument: Any) -> Hashable:
    """What a graph fixes about an argument: a tensor's shape, and anything else entirely."""
    if isinstance(argument, tuple):
        return tuple(map(signature, argument))
    return argument.shape if isinstance(argument, Tensor) else argument


def capture(work: Callable[[], Terms], device: torch.device) -> tuple[Callable[[], None], Terms]:
    """A function that repeats the kernels of `work`, and the tensors that it writes."""
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    # Compilation, cuDNN's choice of kernels and lazy allocations must all precede the capture.
    with torch.random.fork_rng([device]), torch.cuda.stream(stream):
        for _ in range(TRIAL_STEPS):
            work()
    torch.cuda.current_stream().wait_stream(stream)
    # Thread-local, since the loader's pinning thread and NCCL's watchdog go on calling CUDA.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        terms = work()
    return graph.replay, terms


class GraphedStep:
    """Forward and backward, and with `update` the optimiser too, as one CUDA graph."""

    def __init__(
        self,
        backward: Callable[..., Terms],
        optimizer: torch.optim.Optimizer,
        arguments: tuple[Any, ...],
        update: bool,
    ) -> None:
        network, fixed = arguments[0], [copied(argument) for argument in arguments]
        self.inputs, self.update = list(tensors_in(fixed)), update

        def work() -> Terms:
            optimizer.zero_grad()
            terms = backward(*fixed)
            if update:
                optimizer.step()
            return terms

        momenta = [state["momentum_buffer"] for state in optimizer.state.values()]
        state = [*network.state_dict().values(), *momenta]
        before = [tensor.clone() for tensor in state]
        self.replay, self.terms = capture(work, self.inputs[0].device)
        for tensor, saved in zip(state, before, strict=True):
            tensor.copy_(saved)  # The trial steps moved it.
        # The graph always writes these tensors, whatever `.grad` is set to in between.
        self.gradients = [(weight, weight.grad) for weight in network.parameters()]
        optimizer.zero_grad()

    def __call__(self, *arguments: Any) -> Terms:
        for fixed, tensor in zip(self.inputs, tensors_in(arguments), strict=True):
            fixed.copy_(tensor)
        self.replay()
        if not self.update:
            for weight, gradient in self.gradients:
                weight.grad = gradient
        return self.terms


def forward(network: nn.Module, images: Tensor) -> Tensor:
    return network(images)


class Engine:
    """Takes the steps of one run. Ragged batches run eagerly, so nothing is compiled twice."""

    def __init__(
        self,
        compiler: Callable[..., Any] | None = None,
        graphs: bool = False,
        scaler: torch.amp.GradScaler | None = None,
    ) -> None:
        self.compiler, self.graphs, self.scaler = compiler, graphs, scaler
        # Averaging over processes and float16's overflow check come between backward and update.
        self.update_in_graph = scaler is None and processes() == 1
        self.compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self.graphed: dict[Hashable, GraphedStep] = {}

    @classmethod
    def fastest(cls, device: torch.device, scaler: torch.amp.GradScaler | None) -> "Engine":
        if device.type != "cuda":
            return cls(scaler=scaler)
        # One process of a grid meets many networks and class counts, and each needs an entry.
        torch.compiler.config.recompile_limit = 128
        has_triton = torch.cuda.get_device_capability(device) >= (7, 0)
        return cls(partial(torch.compile, dynamic=False) if has_triton else None, True, scaler)

    def __str__(self) -> str:
        step = "compiled" if self.compiler else "eager"
        if not self.graphs:
            return step
        return f"{step}, in a CUDA graph" + ("" if self.update_in_graph else " up to the update")

    def fast(self, function: Callable[..., Any], batch: Batch) -> Callable[..., Any]:
        if self.compiler is None or not batch.full:
            return function
        if function not in self.compiled:
            self.compiled[function] = self.compiler(function)
        return self.compiled[function]

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        return self.fast(forward, batch)(network, batch.images)

    def backward(self, loss: Loss, *arguments: Any) -> Terms:
        terms = loss(*arguments)
        (self.scaler.scale(terms["loss"]) if self.scaler else terms["loss"]).backward()
        return tuple(terms), torch.stack([term.detach() for term in terms.values()])

    def step(
        self, loss: Loss, arguments: tuple[Any, ...], optimizer: LightningOptimizer, batch: Batch
    ) -> Terms:
        """Train `arguments[0]` once. The values returned are valid until the next step."""
        backward: Callable[..., Terms] = partial(self.backward, self.fast(loss, batch))
        if self.graphs and batch.full:
            key = loss, signature(arguments)
            if key not in self.graphed:
                raw = optimizer.optimizer
                self.graphed[key] = GraphedStep(backward, raw, arguments, self.update_in_graph)
            backward = self.graphed[key]
        terms = backward(*arguments)
        if processes() > 1:
            average([w.grad for w in arguments[0].parameters() if w.grad is not None], batch.share)
        # After an update inside the graph no gradient is set, and this only counts the step.
        optimizer.step()
        optimizer.optimizer.zero_grad()
        return terms
