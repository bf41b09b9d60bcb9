"""From gradients to new weights: scaling, averaging over ranks, clipping and the optimisers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim import SGD, Adam, AdamW, Optimizer

from lightning_modules.distributed import average, processes
from lightning_modules.step.state import parameters_of

# Low enough that no gradient overflows in a trial step, which would leave nothing to compare.
TRIAL_SCALE = 256.0


def is_capturable(optimizer: Optimizer) -> bool:
    """These read their rate from the device, and start from a state of zeros."""
    defaults = optimizer.defaults
    plain = type(optimizer) in (SGD, Adam, AdamW) and not defaults.get("dampening")
    return plain and bool(defaults.get("fused"))


@dataclass
class Update:
    """`hook(name, *arguments)` calls Lightning's hooks around backward, if anything uses them."""

    optimizers: Sequence[Optimizer]
    scaler: torch.amp.GradScaler | None = None
    clip_norm: float | None = None
    hook: Callable[..., None] | None = None

    def __post_init__(self) -> None:
        self.weights = [parameters_of([optimizer]) for optimizer in self.optimizers]

    @property
    def capturable(self) -> bool:
        """Averaging over ranks and float16's overflow check come between backward and update."""
        return not self.scaler and processes() == 1 and all(map(is_capturable, self.optimizers))

    def backward(self, loss: Tensor) -> None:
        if self.hook:
            self.hook("on_before_backward", loss)
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        if self.hook:
            self.hook("on_after_backward")

    def average(self, share: float) -> None:
        if processes() > 1:
            average([w.grad for group in self.weights for w in group if w.grad is not None], share)

    def apply(self) -> None:
        """Step every optimiser that has gradients, and drop them."""
        for optimizer, weights in zip(self.optimizers, self.weights, strict=True):
            if all(weight.grad is None for weight in weights):
                continue
            if self.scaler and (self.hook or self.clip_norm):
                self.scaler.unscale_(optimizer)
            if self.hook:
                self.hook("on_before_optimizer_step", optimizer)
            if self.clip_norm:
                clip_grad_norm_(weights, self.clip_norm)
            self.scaler.step(optimizer) if self.scaler else optimizer.step()
            optimizer.zero_grad()
        if self.scaler:
            self.scaler.update()

    @contextmanager
    def trial_scale(self, device: torch.device) -> Iterator[None]:
        if self.scaler is None:
            yield
            return
        self.scaler.scale(torch.ones((), device=device))  # It creates its scale on first use.
        scale = self.scaler.get_scale()
        self.scaler.update(TRIAL_SCALE)
        try:
            yield
        finally:
            self.scaler.update(scale)
