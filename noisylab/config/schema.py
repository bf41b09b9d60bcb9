"""Every key, its type and its range. `presets` replaces the defaults that depend on the run."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from augment.registry import AUGMENTATIONS, MIXERS, TRANSFORMS
from datamodules.registry import NOISES, SOURCES
from noisylab.errors import did_you_mean

Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Entry = str | dict[str, dict[str, Any]]


def known(name: str, options: Collection[str]) -> str:
    if name not in options:
        raise ValueError(f"{name!r} is unknown. {did_you_mean(name, options)}")
    return name


def parts(entry: Entry) -> tuple[str, dict[str, Any]]:
    """An augmentation's name and its parameters."""
    return (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))


def entries_of(options: Collection[str]) -> BeforeValidator:
    def check(entries: Any) -> Any:
        example = "such as [crop,{cutout: {size: 8}}]"
        if not isinstance(entries, list):
            raise ValueError(f"it must be a list, {example}.")
        for entry in entries:
            single = isinstance(entry, dict) and len(entry) == 1
            if not (isinstance(entry, str) or (single and isinstance(parts(entry)[1], dict))):
                raise ValueError(f"{entry!r} is not a name or a name with parameters, {example}.")
            name = str(parts(entry)[0])
            if name in MIXERS and name not in options:
                raise ValueError(f"{name} mixes labels, so it belongs in `augment` only.")
            known(name, options)
        return entries

    return BeforeValidator(check)


Transforms = Annotated[list[Entry], entries_of(TRANSFORMS)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Data(Section):
    name: Annotated[str, AfterValidator(lambda name: known(name, SOURCES))] = "cifar10"
    root: str = "data"
    batch_size: Annotated[int, Field(ge=2)] = 64
    subset: Annotated[int, Field(ge=2)] | None = None
    test_subset: PositiveInt | None = None
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    size: Annotated[int, Field(ge=8, le=2048)] | None = None
    mean: list[float] | None = None
    std: list[PositiveFloat] | None = None
    workers: NonNegativeInt | None = None
    max_skipped: Share = 0.01
    resident_gib: NonNegativeFloat = 2.0


class Noise(Section):
    kind: Annotated[str, AfterValidator(lambda name: known(name, NOISES))] = "symmetric"
    seed: Seed = 0
    rate: Share | None = None
    include_true_class: bool | None = None
    path: str | None = None
    variant: str | None = None
    matrix: list[list[float]] | None = None
    map: dict[str, str] | None = None


class Model(Section):
    name: str = "resnet18"
    pretrained: bool = False
    stem: Literal["imagenet", "cifar"] | None = None
    final_norm: bool | None = None
    input_size: Annotated[int, Field(ge=8, le=2048)] | None = None


class Standard(Section):
    name: Literal["standard"] = "standard"
    epoch_samples: Annotated[int, Field(ge=2)] | None = None


class DivideMix(Section):
    name: Literal["dividemix"]
    warmup_epochs: NonNegativeInt = 10
    lambda_u: NonNegativeFloat = 25
    threshold: Share = 0.5
    temperature: Annotated[float, Field(ge=0.1)] = 0.5
    alpha: PositiveFloat = 4
    rampup_epochs: PositiveFloat = 16
    confidence_penalty: bool = False
    loss_history: PositiveInt = 1
    prior: Literal["uniform", "labels", "none"] | list[NonNegativeFloat] = "uniform"
    train_unlabelled: bool = True
    epoch_samples: Annotated[int, Field(ge=2)] | None = None
    scored_samples: Annotated[int, Field(ge=2)] | None = None
    warmup_augment: Transforms = []
    target_augment: Transforms | None = None


class Sieve(Section):
    name: Literal["sieve"]
    warmup_epochs: PositiveInt = 10
    confidence: Share = 0.8
    warmup_augment: Transforms = []


METHOD_SECTIONS: dict[str, type[Section]] = {
    "standard": Standard,
    "dividemix": DivideMix,
    "sieve": Sieve,
}


class Optimizer(Section):
    lr: PositiveFloat = 0.02
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 5e-4
    nesterov: bool = False
    schedule: Literal["step", "constant", "cosine"] = "step"
    drop_epoch: NonNegativeInt | None = None


class Trainer(Section):
    max_epochs: PositiveInt = 200
    limit_train_batches: PositiveInt | None = None
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: PositiveInt | list[NonNegativeInt] | Literal["auto", -1] | None = None
    num_nodes: PositiveInt | None = None
    strategy: Literal["auto", "ddp"] = "auto"
    precision: Literal["32-true", "bf16-mixed", "16-mixed", 32] | None = None
    sync_batchnorm: bool = False
    deterministic: bool = False
    enable_progress_bar: bool = True

    @property
    def one_device(self) -> bool:
        return self.devices in (None, 1) and self.num_nodes in (None, 1)


class Wandb(Section):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "noisylab"
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] = []
    share_data: bool = False


class Study(Section):
    """Where a grid's run stands in its table."""

    name: str
    row: str
    column: str
    position: tuple[int, int]


class Config(Section):
    name: str = "run"
    output_dir: str | None = None
    seed: Seed = 0
    accelerate: bool = True
    checkpoint_seconds: NonNegativeFloat = 30
    data: Data = Data()
    noise: Noise = Noise()
    model: Model = Model()
    method: Annotated[Standard | DivideMix | Sieve, Field(discriminator="name")] = Standard()
    optimizer: Optimizer = Optimizer()
    augment: Annotated[list[Entry], entries_of(AUGMENTATIONS)] = []
    trainer: Trainer = Trainer()
    wandb: Wandb = Wandb()
    study: Study | None = None

    @field_validator("method", mode="before")
    @classmethod
    def named(cls, method: Any) -> Any:
        if not isinstance(method, dict):
            raise ValueError("it is a section: write method.name=... instead.")
        return method | {"name": known(str(method.get("name", "standard")), METHOD_SECTIONS)}

    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
