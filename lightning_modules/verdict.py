"""What a method makes of each training label."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from lightning_modules.options import MethodError


class Verdict(NamedTuple):
    # (judge, sample). A judge is one opinion, such as a network's. NaN marks what it did not see.
    clean_probability: Tensor
    suggested: Tensor  # the likeliest true class of each sample
    threshold: float = 0.5  # A label is kept if its clean probability is higher.
    transition: Tensor | None = None  # estimated: (true class, given label)
    interval: tuple[float, float] | None = None  # of the estimated share of wrong labels
    caution: str | None = None  # why that estimate cannot be trusted
    predicted: Tensor | None = None  # each sample's class by a model that never saw its label
    inseparable: Sequence[tuple[int, int]] = ()  # pairs of classes that it cannot tell apart
    # Gives the verdict on a split other than the training set, from (features, labels, related).
    # `related[i]` is a training row of which sample i is a copy or a group-mate, or -1.
    judge: Callable[[Tensor, Tensor, Tensor], "Verdict"] | None = None
    # Gives P(class | image) from (features, related), by a model that never saw the related rows.
    predict: Callable[[Tensor, Tensor], Tensor] | None = None


def check_verdict(verdict: Any, samples: int, classes: int) -> None:
    if not isinstance(verdict, Verdict):
        raise MethodError(f"`verdict` must return a Verdict or None, not {described(verdict)}.")
    clean, transition = verdict.clean_probability, verdict.transition
    judges = len(clean) if isinstance(clean, Tensor) and clean.dim() == 2 else 1
    hint = f"(judges, {samples}); add [None] for one judge"
    require(clean, "clean_probability", (judges, samples), floats=True, shown=hint)
    require(verdict.suggested, "suggested", (samples,), floats=False)
    if transition is not None:
        require(transition, "transition", (classes, classes), floats=True)


def require(value: Any, name: str, shape: tuple[int, ...], floats: bool, shown: str = "") -> None:
    if isinstance(value, Tensor) and value.shape == shape and value.is_floating_point() == floats:
        return
    raise MethodError(
        f"The verdict's {name} is {described(value)}. It must be a tensor of "
        f"{'floats' if floats else 'class numbers'} shaped {shown or shape}."
    )


def described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor shaped {tuple(value.shape)}"
    return f"an object of type {type(value).__name__}"
