"""A method's options, and what its presets may know. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

# An augmentation's name, or its name and its parameters.
Entry = str | dict[str, dict[str, Any]]
Share = Annotated[float, Field(ge=0, le=1)]
SampleCount = Annotated[int, Field(ge=2)]


class OptionError(ValueError):
    """An option does not fit the data. The application shows it as one message."""


class MethodError(OptionError):
    """A method asked for or returned something unusable. It is shown as one message too."""


class MethodOptions(BaseModel):
    """Its fields are the method's keys under `method` in a config.

    A field named `NAME_augment` holds a list of transforms, which becomes the view `NAME`.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def views_among(options: Mapping[str, Any]) -> dict[str, list[Entry]]:
    """The transforms of each view that a method's options define."""
    return {
        key.removesuffix("_augment"): entries or []
        for key, entries in options.items()
        if key.endswith("_augment")
    }


class Because(NamedTuple):
    """A preset with its reason, which a run that takes it logs."""

    value: Any
    reason: str


def name_of(entry: Entry) -> str:
    return entry if isinstance(entry, str) else next(iter(entry))


@dataclass(frozen=True)
class Problem:
    """A run as far as it is settled: by the user, the data's presets and the method's own."""

    data: str
    classes: int
    samples: int
    channels: int
    size: int | None  # of image files
    standard_data: bool  # a built-in data set, with the class sizes that it came with
    noise: str
    # The nominal rate. It is for published presets, and for methods whose paper is told it.
    noise_rate: float | None
    network: str
    pretrained: bool
    epochs: int
    augment: list[Entry]
    crop_and_flip: list[Entry]  # with no flip where a mirror image could be of another class

    @property
    def symmetric(self) -> bool:
        return self.noise == "symmetric"

    @property
    def asymmetric(self) -> bool:
        return self.noise.startswith("asymmetric") or self.noise == "matrix"

    @property
    def nearest_cifar(self) -> str:
        """Whose published settings to borrow on data that a paper never ran."""
        return "cifar10" if self.classes <= 20 else "cifar100"

    @property
    def weak_part(self) -> list[Entry]:
        """The crop and flip of `augment`."""
        return [entry for entry in self.augment if name_of(entry) in ("crop", "flip")]

    def scaled(self, epoch: int, published_length: int) -> int:
        """Where a paper's `epoch` falls in a run of this length."""
        return max(1, round(epoch * self.epochs / published_length))
