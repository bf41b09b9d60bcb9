"""Everything that a step can change, so that a trial step can be measured and undone."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer


def parameters_of(optimizers: Sequence[Optimizer]) -> list[Tensor]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return [weight for group in groups for weight in group["params"]]


def tensors_of(module: nn.Module, optimizers: Sequence[Optimizer]) -> dict[str, Tensor]:
    """Parameters, buffers, tensors kept as plain attributes, and the optimisers' state, by name."""
    tensors: dict[str, Tensor] = dict(module.named_parameters())
    names = {weight: name for name, weight in tensors.items()}
    tensors |= module.named_buffers()
    for prefix, part in module.named_modules():
        held = {name: value for name, value in vars(part).items() if isinstance(value, Tensor)}
        tensors |= {f"{prefix}.{name}".lstrip("."): value for name, value in held.items()}
    for number, optimizer in enumerate(optimizers):
        for weight, state in optimizer.state.items():
            for key, value in state.items():
                if isinstance(value, Tensor):
                    tensors[f"optimiser {number}'s {key} for {names.get(weight)}"] = value
    return tensors


def as_numbers(tensor: Tensor) -> Tensor:
    """A copy that can be subtracted. Methods mark missing values with NaN."""
    return tensor.detach().float().nan_to_num(0, 0, 0)


class Snapshot:
    """The state of `module` and `optimizers` at one moment."""

    def __init__(self, module: nn.Module, optimizers: Sequence[Optimizer]) -> None:
        self.module, self.optimizers = module, optimizers
        self.saved = {name: tensor.detach().clone() for name, tensor in self.tensors().items()}
        self.attributes = [
            (table, dict(table))
            for part in module.modules()
            for table in (vars(part), part._buffers)
        ]
        # A loss that writes into these cannot be captured, which only a trial step reveals.
        own = [value for name, value in vars(module).items() if not name.startswith("_")]
        self.attributes += [(value, dict(value)) for value in own if isinstance(value, dict)]
        self.sequences = [(v, v.copy()) for v in own if isinstance(v, list | np.ndarray)]
        self.generators = [
            (v.bit_generator, v.bit_generator.state) for v in own if isinstance(v, Generator)
        ]

    def tensors(self) -> dict[str, Tensor]:
        return tensors_of(self.module, self.optimizers)

    def values(self) -> dict[str, Tensor]:
        return {name: as_numbers(tensor) for name, tensor in self.tensors().items()}

    @torch.no_grad()
    def restore(self) -> None:
        """In place, since a graph holds the addresses."""
        for table, saved in self.attributes:
            table.clear()
            table.update(saved)
        for sequence, items in self.sequences:
            sequence[:] = items
        for generator, state in self.generators:
            generator.state = state
        for name, tensor in self.tensors().items():
            # SGD and Adam start from zeros, so state that a trial created is as good as none.
            tensor.copy_(self.saved[name]) if name in self.saved else tensor.zero_()
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    @contextmanager
    def trial(self, device: torch.device) -> Iterator[None]:
        """Whatever happens inside leaves no trace, and every trial meets the same random draws."""
        python, numpy = random.getstate(), np.random.get_state()
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            self.restore()
