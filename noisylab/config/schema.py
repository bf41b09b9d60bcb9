"""Every key, its type and its range. `presets` replaces the defaults that depend on the run.

A stored run that lacks a key gets its default here, so a new key's default must change nothing.
"""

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
    PrivateAttr,
    field_validator,
)

from augment.registry import AUGMENTATIONS, MIXERS
from datamodules.registry import NOISES, SOURCES, NoiseKind
from lightning_modules.options import Entry, Share
from lightning_modules.registry import DEFAULT_METHOD, METHODS
from noisylab.config.data_presets import DataSummary
from noisylab.errors import did_you_mean
from noisylab.plugins import is_plugin

Seed = Annotated[int, Field(ge=0, lt=2**32)]
# In a list of augmentations: `flip` where `data.mirror` is true, and nothing elsewhere.
AUTO_FLIP = "auto_flip"
LOGGERS = {
    "tensorboard": "pytorch_lightning.loggers:TensorBoardLogger",
    "csv": "pytorch_lightning.loggers:CSVLogger",
}


def known(name: str, options: Collection[str]) -> str:
    if name not in options and not is_plugin(name):
        raise ValueError(f"{name!r} is unknown. {did_you_mean(name, options)}")
    return name


def name_in(registry: Collection[str]) -> AfterValidator:
    return AfterValidator(lambda name: known(name, registry))


def noise_kind(name: str) -> NoiseKind:
    return NOISES.get(name, NoiseKind(name, ("rate", "options")))


def parts(entry: Entry) -> tuple[str, dict[str, Any]]:
    """The name and the parameters of an augmentation, a callback or a logger."""
    return (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))


def check_entries(entries: Any, options: Collection[str]) -> Any:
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
        if entry != AUTO_FLIP or "flip" not in options:
            known(name, options)
    return entries


def entries_of(options: Collection[str]) -> BeforeValidator:
    return BeforeValidator(lambda entries: check_entries(entries, options))


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is no encoding; try shift_jis, cp1251 or gb18030.") from None
    return name


class Data(Section):
    name: Annotated[str, name_in(SOURCES)] = "cifar10"
    root: str = "data"
    batch_size: Annotated[int, Field(ge=2)] = 64
    subset: Annotated[int, Field(ge=2)] | None = None
    test_subset: PositiveInt | None = None
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    validation: Annotated[float, Field(ge=0, lt=1)] = 0
    imbalance: Annotated[float, Field(ge=1)] = 1
    size: Annotated[int, Field(ge=8, le=2048)] | None = None
    mean: list[float] | None = None
    std: list[PositiveFloat] | None = None
    workers: NonNegativeInt | None = None
    max_skipped: Share = 0.01
    resident_gib: NonNegativeFloat = 2.0
    mirror: bool = False
    fit: Literal["fold", "stretch", "crop", "squeeze"] | None = None
    layout: Literal["folders", "list", "classes", "splits"] | None = None
    class_level: PositiveInt | None = None
    sheet: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    annotator_column: str | None = None
    image_folder: str | None = None
    encoding: Annotated[str, AfterValidator(known_encoding)] | None = None
    minus_one: Literal["class"] | None = None
    several_tags: Literal["class"] | None = None
    options: dict[str, Any] | None = None


class Noise(Section):
    kind: Annotated[str, name_in(NOISES)] = "symmetric"
    seed: Seed = 0
    rate: Share | None = None
    include_true_class: bool | None = None
    path: str | None = None
    variant: str | None = None
    matrix: list[list[float]] | None = None
    map: dict[str, str] | None = None
    numbering: Literal["names", "from_0", "from_1", "text_order"] | None = None
    options: dict[str, Any] | None = None


class Model(Section):
    name: str = "resnet18"
    pretrained: bool = False
    weights: str | None = None
    frozen: bool = False
    stem: Literal["imagenet", "cifar"] | None = None
    final_norm: bool | None = None
    input_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    options: dict[str, Any] | None = None


class Method(Section):
    """The other keys are the method's `Options`, which `resolve` checks."""

    model_config = ConfigDict(extra="allow")
    name: Annotated[str, name_in(METHODS)] = DEFAULT_METHOD

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Optimizer(Section):
    name: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: PositiveFloat = 0.02
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 5e-4
    nesterov: bool = False
    schedule: Literal["step", "constant", "cosine", "linear"] = "step"
    drop_epoch: NonNegativeInt | Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    drop_factor: Annotated[float, Field(ge=1)] = 10
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.03
    min_lr: NonNegativeFloat = 0
    restart_epochs: PositiveInt | None = None
    clip_norm: PositiveFloat | None = None
    final_momentum: Annotated[float, Field(gt=0, lt=1)] | None = None


class Trainer(Section):
    max_epochs: PositiveInt = 200
    patience: PositiveInt | None = None
    limit_train_batches: PositiveInt | None = None
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: PositiveInt | list[NonNegativeInt] | Literal["auto", -1] | None = None
    num_nodes: PositiveInt | None = None
    strategy: Literal["auto", "ddp"] = "auto"
    precision: Literal["32-true", "bf16-mixed", "16-mixed", 32] | None = None
    sync_batchnorm: bool = False
    deterministic: bool = False
    enable_progress_bar: bool = True
    callbacks: Annotated[list[Entry], entries_of(())] = []
    loggers: Annotated[list[Entry], entries_of(LOGGERS)] = []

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
    published: bool = False  # whether reports set the published figures beside it
    overrides: dict[str, Any] = {}  # those of the command that changed the study's experiment


class Config(Section):
    name: str = "run"
    output_dir: str | None = None
    seed: Seed = 0
    accelerate: bool = True
    checkpoint_seconds: NonNegativeFloat = 30
    on_code_change: Literal["stop", "restart", "continue"] = "stop"
    data: Data = Data()
    noise: Noise = Noise()
    model: Model = Model()
    method: Method = Method()
    optimizer: Optimizer = Optimizer()
    augment: Annotated[list[Entry], entries_of(AUGMENTATIONS)] = []
    trainer: Trainer = Trainer()
    wandb: Wandb = Wandb()
    study: Study | None = None

    @field_validator("method", mode="before")
    @classmethod
    def is_section(cls, method: Any) -> Any:
        if not isinstance(method, dict):
            raise ValueError("it is a section: write method.name=... instead.")
        return method

    _chosen: dict[str, Any] = PrivateAttr({})  # the settings that came from the user
    _summary: DataSummary | None = PrivateAttr(None)  # None until the data is known
    # Why a preset has its value, by key, where the method says so.
    _reasons: dict[str, str] = PrivateAttr({})

    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
