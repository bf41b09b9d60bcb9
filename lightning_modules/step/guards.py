"""The Python values that a CUDA graph freezes, so that a graph is never replayed once they change.

A replay runs kernels on fixed addresses and none of the loss's Python. A number that the loss read
from `self`, a tensor that has since been replaced, or an optimiser's setting would go stale unseen.
"""

import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

# Through these a loss reaches state that no guard can watch.
OUT_OF_SIGHT = ("trainer", "data", "log", "log_dict", "logger", "optimizers")
# nn.Module reads these to find a buffer or a submodule, whose own name is noted too.
TABLES = {"_parameters", "_buffers", "_modules"}


class NotCapturable(Exception):
    """The loss does something that a graph would not repeat."""


def fingerprint(value: Any) -> Hashable:
    """What a graph fixes about a value: a device tensor's address, and anything else's content."""
    if isinstance(value, Tensor):
        return value.item() if value.is_cpu and not value.dim() else (value.data_ptr(), value.shape)
    if isinstance(value, dict):
        return tuple(value), fingerprint(list(value.values()))
    if isinstance(value, list | tuple):
        return tuple(map(fingerprint, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes()
    if isinstance(value, np.random.Generator):
        return fingerprint(value.bit_generator.state)
    if isinstance(value, bool | int | float | str | torch.dtype | torch.device | None):
        return repr(value)  # NaN must equal itself.
    return id(getattr(value, "__func__", value))


def names_read(module: nn.Module, work: Callable[[], object]) -> set[str]:
    """The attributes of `module` that `work` reads, apart from those that a property reads."""
    kind: Any = type(module)
    names, depth = set(), 0

    def note(self: nn.Module, name: str) -> Any:
        nonlocal depth
        if not depth and not name.startswith("__"):
            names.add(name)
            if name in OUT_OF_SIGHT:
                raise NotCapturable(f"the loss uses self.{name}")
        depth += 1
        try:
            return kind.__getattribute__(self, name)
        finally:
            depth -= 1

    object.__setattr__(
        module, "__class__", type(kind.__name__, (kind,), {"__getattribute__": note})
    )
    try:
        work()
    finally:
        object.__setattr__(module, "__class__", kind)
    return names


def settings_of(module: nn.Module) -> dict[str, Hashable]:
    """The mode, the settings and the tensors of every submodule. It takes about a millisecond."""
    return {
        f"{prefix}.{name}": fingerprint(value)
        for prefix, part in module.named_modules()
        if prefix
        for table in (vars(part), part._buffers, part._parameters)
        for name, value in table.items()
        if not (name.startswith("_") and isinstance(value, dict | set))
    }


def first_change(before: dict[str, Hashable], after: dict[str, Hashable]) -> str | None:
    return next((name for name in before | after if before.get(name) != after.get(name)), None)


class Guard:
    """Runs `work` once to learn what it depends on. `optimizers` are those inside the graph."""

    def __init__(
        self, module: nn.Module, optimizers: Sequence[Optimizer], work: Callable[[], object]
    ) -> None:
        self.module, self.optimizers = module, optimizers
        before = self.host_state()
        self.names = sorted(names_read(module, work) - TABLES)
        if changed := first_change(before, self.host_state()):
            raise NotCapturable(
                f"the loss changes {changed}, which is not a tensor written in place"
            )
        self.own, self.parts = self.values(self.names), settings_of(module)

    def host_state(self) -> dict[str, Hashable]:
        own = {
            name: fingerprint(v)
            for name, v in (vars(self.module) | self.module._buffers).items()
            if name not in TABLES
        }
        draws = {"Python's random state": random.getstate()}
        draws["NumPy's random state"] = fingerprint(np.random.get_state())  # type: ignore[assignment]
        return own | settings_of(self.module) | draws

    def values(self, names: Iterable[str]) -> dict[str, Hashable]:
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        settings = {
            f"the optimiser's {key} (group {number})": fingerprint(value)
            for number, group in enumerate(groups)
            for key, value in group.items()
            if key != "params"
        }
        return settings | {f"self.{n}": fingerprint(getattr(self.module, n, None)) for n in names}

    def changed(self, thorough: bool) -> str | None:
        """The name of a value that is no longer as captured. `thorough` looks into submodules."""
        return first_change(self.own, self.values(self.names)) or (
            first_change(self.parts, settings_of(self.module)) if thorough else None
        )
