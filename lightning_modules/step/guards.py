"""The Python values that a CUDA graph freezes, so that a graph is never replayed once they change.

A replay runs kernels on fixed addresses and none of the loss's Python. A number that the loss read
from `self`, a tensor that has since been replaced, or an optimiser's setting would go stale unseen.
"""

import operator
import pickle
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_modules.networks import Classifier
from lightning_modules.step.attributes import TORCH_INTERNALS, walk
from lightning_modules.step.state import Snapshot

# Through these a loss reaches state that no guard can watch.
UNWATCHABLE = ("trainer", "data", "loop", "log", "log_dict", "logger", "optimizers")
SCALARS = int | float | str | torch.dtype | torch.device | None
ARRAYS = np.ndarray | np.generic
GENERATORS = np.random.Generator | np.random.RandomState | random.Random
Fingerprints = dict[str, object]


class NotCapturable(Exception):
    """The loss does something that a graph would not repeat."""


def fingerprint(value: Any) -> object:
    """What a graph fixes about a value: a device tensor's address, and anything else's content."""
    if isinstance(value, SCALARS):
        return repr(value)  # As text, NaN equals itself.
    if isinstance(value, Tensor):
        if value.is_cpu:
            return value.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes()
        return value.data_ptr(), value.shape
    if isinstance(value, ARRAYS):
        return value.tobytes()
    if isinstance(value, GENERATORS):
        return pickle.dumps(value)
    return id(getattr(value, "__func__", value))  # Each access to a method makes a new object.


def fingerprints(
    roots: Mapping[str, Any], owner: nn.Module, skipped: tuple[type, ...] = ()
) -> Fingerprints:
    return {
        path: type(value) if has_parts else fingerprint(value)
        for path, value, has_parts in walk(roots, owner, skipped)
    }


def first_change(before: Fingerprints, after: Fingerprints) -> str | None:
    if before == after:
        return None
    return next(name for name in before | after if before.get(name) != after.get(name))


def noting_reads(
    module: nn.Module, work: Callable[[], object], note: Callable[[str], None]
) -> None:
    """Run `work`, and call `note` before it reads an attribute of `module`.

    What a property reads in turn is not noted, since the property's own value is watched.
    """
    kind: Any = type(module)
    nested = False

    def read(self: nn.Module, name: str) -> Any:
        nonlocal nested
        outer, nested = nested, True
        try:
            if not outer and not name.startswith("__") and name not in TORCH_INTERNALS:
                note(name)
            return kind.__getattribute__(self, name)
        finally:
            nested = outer

    watching = type(kind.__name__, (kind,), {"__getattribute__": read})
    object.__setattr__(module, "__class__", watching)
    try:
        work()
    finally:
        object.__setattr__(module, "__class__", kind)


class Guard:
    """Runs `work` once to learn what it depends on. `optimizers` are those inside the graph.

    Whatever `work` reads is added to `start`, which can then undo any change to it.
    """

    def __init__(
        self, start: Snapshot, optimizers: Sequence[Optimizer], work: Callable[[], object]
    ) -> None:
        self.module, self.optimizers = start.module, optimizers
        self.names: list[str] = []
        before = self.host_state()

        def note(name: str) -> None:
            if name in UNWATCHABLE:
                raise NotCapturable(f"the loss uses self.{name}")
            if name not in self.names:
                self.names.append(name)
                start.include(self.attributes([name]))
                before.update(fingerprints(self.attributes([name]), self.module))

        noting_reads(self.module, work, note)
        after = self.host_state()
        for name in self.names:
            after |= fingerprints(self.attributes([name]), self.module)
        if changed := first_change(before, after):
            raise NotCapturable(
                f"the loss changes {changed}, which is not a tensor written in place"
            )
        self.read, self.submodules = self.values_read(), self.values_in_submodules()
        tables = [vars(part) for part in self.module.modules() if part is not self.module]
        # Two flat lists let every step look at all these attributes without a Python loop.
        self.tables = [table for table in tables for key in table if key not in TORCH_INTERNALS]
        self.keys = [key for table in tables for key in table if key not in TORCH_INTERNALS]
        self.held = self.objects_held()

    def attributes(self, names: Sequence[str]) -> dict[str, Any]:
        return {f"self.{name}": getattr(self.module, name, None) for name in names}

    def host_state(self) -> Fingerprints:
        """What a loss can change without reading it from `self`."""
        assigned = vars(self.module) | self.module._buffers
        return {
            **{name: fingerprint(value) for name, value in assigned.items()},
            **self.values_in_submodules(),
            "Python's random state": random.getstate(),
            "NumPy's random state": pickle.dumps(np.random.get_state()),
        }

    def values_read(self) -> Fingerprints:
        """It leaves out what is inside networks, which would take milliseconds at every step."""
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        settings = {
            f"the optimiser's {key} (group {number})": value
            for number, group in enumerate(groups)
            for key, value in group.items()
            if key != "params"
        }
        return fingerprints(self.attributes(self.names) | settings, self.module, (Classifier,))

    def values_in_submodules(self) -> Fingerprints:
        return fingerprints(self.attributes(list(self.module._modules)), self.module)

    def objects_held(self) -> list[Any]:
        return list(map(dict.get, self.tables, self.keys))

    def changed(self, thorough: bool) -> str | None:
        """The name of a value that is no longer as it was captured.

        Networks are searched if `thorough`, or if one of their attributes has been assigned to.
        """
        if changed := first_change(self.read, self.values_read()):
            return changed
        held, self.held = self.held, self.objects_held()
        if thorough or not all(map(operator.is_, held, self.held)):
            return first_change(self.submodules, self.values_in_submodules())
        return None
