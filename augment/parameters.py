"""Validated parameter types shared by the augmentations."""

import math
from collections.abc import Iterable
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationInfo, field_validator

Step = TypeVar("Step")
Probability = Annotated[float, Field(ge=0, le=1)]
GreyLevel = Annotated[int, Field(ge=0, le=255)]


class Augmentation(BaseModel):
    """An augmentation's fields are its parameters in a config's `augment` list.

    It is used from `from_epoch` up to, but not in, `until_epoch`. Epochs count from 0.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    from_epoch: NonNegativeInt = 0
    until_epoch: int | None = None

    @field_validator("until_epoch")
    @classmethod
    def follows_from_epoch(cls, until: int | None, known: ValidationInfo) -> int | None:
        if until is not None and until <= (first := known.data.get("from_epoch", 0)):
            raise ValueError(f"it must be above from_epoch, which is {first}")
        return until


def used_in(epoch: int, steps: Iterable[Step]) -> list[Step]:
    """Those of `steps` that apply in `epoch`. A plain function applies in every epoch."""
    return [
        step
        for step in steps
        if not isinstance(step, Augmentation)
        or step.from_epoch <= epoch < (step.until_epoch or math.inf)
    ]
