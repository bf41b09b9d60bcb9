"""Finding every value inside an attribute, such as `self.state.weight`, under a readable path."""

import logging
import random
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from inspect import isbuiltin
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_modules.options import MethodOptions

# These are not searched: they are constant, are compared as a whole, or lead to the whole program.
OPAQUE = (
    *(int, float, str, type(None)),
    *(type, ModuleType, logging.Logger, MethodOptions),
    *(Tensor, random.Random, Optimizer),
    *(Trainer, LightningDataModule),
)
TORCH_INTERNALS = vars(nn.Module()).keys() - {"training"}


def slots_of(value: Any) -> dict[str, Any]:
    return {
        name: getattr(value, name)
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    }


def is_set(cell: CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True


def attributes_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, nn.Module):
        plain = {name: v for name, v in vars(value).items() if name not in TORCH_INTERNALS}
        return plain | value._parameters | value._buffers | value._modules
    if isinstance(value, MethodType):
        return {"__func__": value.__func__, "__self__": value.__self__}
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isbuiltin(value):
        return {"__name__": value.__name__, "__self__": value.__self__}
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        captured = {name: cell.cell_contents for name, cell in cells if is_set(cell)}
        return captured | {"__code__": value.__code__}
    return (getattr(value, "__dict__", {}) | slots_of(value)) or None


def contents(value: Any) -> dict[str, Any] | None:
    """What a value holds, by the text that reaches each part. None if it has no parts."""
    if isinstance(value, OPAQUE):
        return None
    if isinstance(value, Mapping):
        return {f"[{key!r}]": part for key, part in value.items()}
    if isinstance(value, list | tuple | deque | set | frozenset):
        return {f"[{number}]": part for number, part in enumerate(value)}
    attributes = attributes_of(value)
    return attributes and {f".{name}": part for name, part in attributes.items()}


def walk(
    roots: Mapping[str, Any], owner: nn.Module, skipped: tuple[type, ...] = ()
) -> Iterator[tuple[str, Any, bool]]:
    """The path of each value within `roots`, the value, and whether its parts follow.

    It does not enter `owner`, its methods, or an instance of `skipped`.
    """
    # The values are kept, so that no temporary object takes over the id of an earlier one.
    entered, waiting = {id(owner): owner}, deque(roots.items())
    while waiting:
        path, value = waiting.popleft()
        holder = value.__self__ if isinstance(value, MethodType) else value
        parts = None if holder is owner or isinstance(value, skipped) else contents(value)
        yield path, value, parts is not None
        if parts and id(value) not in entered:
            entered[id(value)] = value
            waiting.extend((path + step, part) for step, part in parts.items())
