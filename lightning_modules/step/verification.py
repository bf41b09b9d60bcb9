"""Comparing an accelerated step with the eager one, within what the precision allows.

No fixed tolerance fits every network: in bfloat16, compiling alone moves the gradients of a fresh
ResNet-18 by a third. So a replay must first agree closely with the same kernels run without a
graph. If those are compiled, it is then compared with the eager step, and may differ by as much as
a rounding error in the weights changes that step.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from datamodules.batch import Batch
from lightning_modules.step.graph import Terms, standard_copy
from lightning_modules.step.state import Snapshot, as_numbers

Step = Callable[[Batch], Terms]
# cuDNN multiplies float32 as TensorFloat-32, which is no finer than float16.
FINEST = torch.finfo(torch.float16).eps
STORAGE = torch.finfo(torch.float32).eps
TERMS = "the loss terms"


class Mismatch(Exception):
    """The accelerated step gave another result than the eager one."""


def rounding_error(autocast: torch.dtype | None) -> float:
    return FINEST if autocast is None else torch.finfo(autocast).eps


def perturbed_batch(batch: Batch) -> Batch:
    """A valid batch of the same shapes and types, with other content.

    Asking the loader for a second batch would change the run's draws.
    """
    unlabelled, unlabelled_indices = batch.unlabelled, batch.unlabelled_indices
    return replace(
        batch,
        views=batch.views.roll(1, -1).flip(1),
        labels=batch.labels.roll(1),
        indices=batch.indices.flip(0),
        unlabelled=None if unlabelled is None else unlabelled.roll(1, -1).flip(1),
        unlabelled_indices=None if unlabelled_indices is None else unlabelled_indices.roll(1),
        mix=tree_map(lambda part: part.flip(0), batch.mix),
    )


def changes(step: Step, batch: Batch, start: Snapshot, jitter: float = 0) -> dict[str, Tensor]:
    """What one step from `start` does: its loss terms, its gradients and each change of state."""
    with start.trial(batch.labels.device):
        weights = dict(start.module.named_parameters())
        if jitter:
            with torch.no_grad():
                for weight in weights.values():
                    # The low digits of a weight are as good as random, and need no generator.
                    weight.mul_(1 + jitter * (weight * 12345.678).sin())
        before = start.values()
        found = {TERMS: step(batch)[1].float().clone()}
        found |= {name: value - before.get(name, 0) for name, value in start.values().items()}
        gradients = {name: w.grad for name, w in weights.items() if w.grad is not None}
        return found | {f"the gradient of {name}": as_numbers(g) for name, g in gradients.items()}


def verify(
    replay: Step, reference: Step, batch: Batch, start: Snapshot, error: float, same_kernels: bool
) -> None:
    """Raise `Mismatch` unless `replay` does what `reference` does, on two batches."""
    # The same kernels differ only as one run does from the next, by the order of their sums.
    jitter = 0 if same_kernels else error / 4
    for trial in map(standard_copy, (batch, perturbed_batch(batch))):
        expected, again = (changes(reference, trial, start, amount) for amount in (0, jitter))
        actual = changes(replay, trial, start)
        if odd := sorted(actual.keys() ^ expected.keys()):
            raise Mismatch(f"only one of the replay and the eager step has {odd[0]}")
        for name, change in expected.items():
            size = as_numbers(start.saved[name]).norm() if name in start.saved else 0
            noise = (again[name] - change).norm() + error * change.norm() + STORAGE * size
            # The noise of a tensor with few values is itself known only roughly.
            margin = 2 + 8 / math.sqrt(max(1, change.numel()))
            if not (actual[name] - change).norm() <= margin * noise and noise.isfinite():
                raise Mismatch(f"the replay and the eager step differ in {name}")


def verify_outputs(fast: Tensor, eager: Tensor, error: float) -> None:
    """Errors add up over the layers, but stay far below what a wrong kernel gives."""
    if eager.isfinite().all() and not (fast - eager).norm() <= 16 * error * eager.norm():
        raise Mismatch("the compiled and the eager network differ in their outputs")
