"""Everything that a step can change, so that a trial step can be measured and undone."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_modules.step.attributes import OPAQUE, is_set, slots_of, walk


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


def restorers_of(value: Any) -> Iterator[Callable[[], object]]:
    """Functions that give `value` back its present items and attributes, but not what they hold."""
    if isinstance(value, dict | set | list | deque):
        items = dict(value) if isinstance(value, dict) else list(value)
        yield value.clear
        yield partial(value.update if isinstance(value, dict | set) else value.extend, items)
    elif isinstance(value, np.ndarray):
        if value.flags.writeable:
            yield partial(np.copyto, value, value.copy())
    elif isinstance(value, np.random.Generator):
        yield partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif isinstance(value, np.random.RandomState):
        yield partial(value.set_state, value.get_state())
    elif isinstance(value, random.Random):
        yield partial(value.setstate, value.getstate())
    elif isinstance(value, FunctionType):
        for cell in filter(is_set, value.__closure__ or ()):
            yield partial(setattr, cell, "cell_contents", cell.cell_contents)
    elif not isinstance(value, OPAQUE):
        yield from restorers_of(vars(value)) if hasattr(value, "__dict__") else ()
        yield from restorers_of(value._buffers) if isinstance(value, nn.Module) else ()
        for name, part in slots_of(value).items():
            yield partial(object.__setattr__, value, name, part)


class Snapshot:
    """The state of `module` and `optimizers` at one moment."""

    def __init__(self, module: nn.Module, optimizers: Sequence[Optimizer]) -> None:
        self.module, self.optimizers = module, optimizers
        self.included: dict[str, Tensor] = {}
        self.saved = {name: tensor.detach().clone() for name, tensor in self.tensors().items()}
        self.restorers = [restorer for part in module.modules() for restorer in restorers_of(part)]
        self.known = {id(value): value for value in (*module.modules(), *self.tensors().values())}

    def include(self, attributes: Mapping[str, Any]) -> None:
        """Also keep all that is inside `attributes`.

        Only what the loss reads is included. Other attributes may belong to threads of their own,
        such as a log writer's, whose progress must not be undone.
        """
        for path, value, _ in walk(attributes, self.module):
            if id(value) in self.known:
                continue
            self.known[id(value)] = value
            if isinstance(value, Tensor):
                self.included[path], self.saved[path] = value, value.detach().clone()
            else:
                self.restorers += restorers_of(value)

    def tensors(self) -> dict[str, Tensor]:
        return tensors_of(self.module, self.optimizers) | self.included

    def values(self) -> dict[str, Tensor]:
        return {name: as_numbers(tensor) for name, tensor in self.tensors().items()}

    @torch.no_grad()
    def restore(self) -> None:
        """Tensors are restored in place, since a graph holds their addresses."""
        for restorer in self.restorers:
            restorer()
        for name, tensor in self.tensors().items():
            # SGD and Adam start from zeros, so zeroing state that a trial created undoes it.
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
