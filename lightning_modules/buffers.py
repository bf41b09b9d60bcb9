"""Keeping a method's buffers the same on every process, when each writes its own samples."""

from collections.abc import Mapping
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from lightning_modules.distributed import from_first, largest, processes, summed
from lightning_modules.options import MethodError

MergeRule = Literal["mean", "sum", "max", "first"]
HOW_TO_MERGE = (
    'Name it in the method\'s `merge_rules`: "first" for a queue, "sum" for counts, "max" for '
    'flags, or "mean" for a running average of floats.'
)


def rules_by_buffer(module: nn.Module, rules: Mapping[str, MergeRule]) -> dict[str, MergeRule]:
    """A rule may name a submodule, which stands for its buffers. The longest name wins."""
    buffers = dict(module.named_buffers())
    found: dict[str, MergeRule] = {}
    for name, rule in sorted(rules.items()):
        if rule not in get_args(MergeRule):
            raise MethodError(f"{rule!r} is not a way to merge {name}. {HOW_TO_MERGE}")
        named = [buffer for buffer in buffers if f"{buffer}.".startswith(f"{name}.")]
        if not named:
            raise MethodError(f"`merge_rules` names {name}, which is not a buffer of the method.")
        found |= dict.fromkeys(named, rule)
    for name, rule in found.items():
        if rule == "mean" and not buffers[name].is_floating_point():
            raise MethodError(f"The buffer {name} holds whole numbers, which are never averaged.")
    return found


def differs(first: Tensor, second: Tensor) -> Tensor:
    return ~torch.isclose(first, second, rtol=0, atol=0, equal_nan=True)


class SharedBuffers:
    """Passes on what each process writes into a module's buffers between `start` and `merge`.

    Without a rule, a value that one process changed, such as a sample's row, reaches the others as
    it is. A float that several changed, such as BatchNorm's running mean, becomes their mean.
    """

    def __init__(self, module: nn.Module, rules: Mapping[str, MergeRule]) -> None:
        self.module, self.rules = module, rules_by_buffer(module, rules)
        self.before: dict[str, Tensor] = {}
        # For `check_method`, since nothing tells a running average from a queue of features.
        self.averaged_without_rule: set[str] = set()

    def start(self) -> None:
        if processes() > 1:
            self.before = {name: buffer.clone() for name, buffer in self.module.named_buffers()}

    def stop(self) -> None:
        self.before = {}

    def merge(self) -> None:
        """Call it on every process. Writes that follow it are merged by the next call."""
        if not self.before:
            return
        averaged = {}
        for name, old in self.before.items():
            buffer, rule = self.module.get_buffer(name), self.rules.get(name, "mean")
            if buffer.shape != old.shape:
                raise MethodError(
                    f"The buffer {name} changed its shape during a pass, so processes cannot share "
                    "it. Give it its full size in `setup`, and write into it."
                )
            if rule == "mean":
                averaged[name] = buffer
            else:
                # Double precision holds every count and every float32 exactly.
                buffer.copy_(merged_by(rule, old.double(), buffer.double().contiguous()))
        if averaged:
            self.average(averaged)
        self.start()

    def average(self, buffers: dict[str, Tensor]) -> None:
        """One exchange serves them all, since a network has dozens of small buffers."""
        old, new = (
            torch.cat([side[name].flatten().double() for name in buffers])
            for side in (self.before, buffers)
        )
        written = differs(old, new)
        total, writers = summed(torch.stack([new.where(written, 0), written.double()]))
        merged = torch.where(writers > 0, total / writers, old)
        sizes = [buffer.numel() for buffer in buffers.values()]
        overruled = (written & differs(merged, new)).split(sizes)
        disputed = summed(torch.stack([part.sum() for part in overruled])).tolist()
        for name, part, is_disputed in zip(buffers, merged.split(sizes), disputed, strict=True):
            if is_disputed and name not in self.rules:
                if not buffers[name].is_floating_point():
                    raise MethodError(
                        f"Processes wrote different whole numbers to one place in the buffer "
                        f"{name}, and their mean would be meaningless. {HOW_TO_MERGE}"
                    )
                self.averaged_without_rule.add(name)
            buffers[name].copy_(part.view(buffers[name].shape))


def merged_by(rule: MergeRule, old: Tensor, new: Tensor) -> Tensor:
    if rule == "first":
        return from_first(new)
    written = differs(old, new)
    if rule == "sum":
        return old + summed((new - old).where(written, 0))
    highest = largest(new.where(written, -torch.inf))
    return highest.where(highest != -torch.inf, old)
