"""Validated parameter types shared by the augmentations."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Probability = Annotated[float, Field(ge=0, le=1)]
GreyLevel = Annotated[int, Field(ge=0, le=255)]


class Augmentation(BaseModel):
    """An augmentation's fields are its parameters in a config's `augment` list."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
