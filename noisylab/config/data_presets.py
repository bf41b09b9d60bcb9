"""What goes with each data set, unless the method or the user sets it.

Those for the study's data are the published settings; docs/the-study.md lists the choices.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class DataSummary(NamedTuple):
    """What presets need to know of the data."""

    classes: int
    samples: int
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


@dataclass(frozen=True)
class DataPreset:
    summary: DataSummary | None = None  # None: a user's own data, known only once it is loaded
    settings: dict[str, Any] = field(default_factory=dict)
    # Defaults for any augmentation that has such a parameter.
    augmentation: dict[str, Any] = field(default_factory=dict)
    # Whether the published figure is that of the weights chosen on validation data.
    reports_selected: bool = False
    has_layout: bool = False  # whether its labels are found in folders and lists

    @property
    def from_files(self) -> bool:
        return "data.size" in self.settings


NOISY = {"noise.kind": "symmetric"}
MIRRORED = {"data.mirror": True}
ON_BLACK = {"fill": 0}
DATA_PRESETS = {
    "digits": DataPreset(
        DataSummary(10, 1347, (0.305,), (0.376,)),
        NOISY | {"model.name": "small_cnn", "trainer.max_epochs": 40},
        ON_BLACK | {"size": 4},  # Cutout's 16 is half of a CIFAR image.
    ),
    "mnist": DataPreset(
        DataSummary(10, 60_000, (0.1307,), (0.3081,)),
        NOISY | {"optimizer.lr": 0.001, "trainer.max_epochs": 100},
        ON_BLACK,
    ),
    # DivideMix's deviations, kept although they are not the data's.
    "cifar10": DataPreset(
        DataSummary(10, 50_000, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
        NOISY | MIRRORED,
    ),
    "cifar100": DataPreset(
        DataSummary(100, 50_000, (0.507, 0.487, 0.441), (0.267, 0.256, 0.276)), NOISY | MIRRORED
    ),
    "clothing1m": DataPreset(
        DataSummary(14, 1_000_000, (0.6959, 0.6537, 0.6371), (0.3113, 0.3192, 0.3214)),
        MIRRORED
        | {
            "model.name": "resnet50.tv_in1k",
            "data.size": 224,
            "data.batch_size": 32,
            "optimizer.lr": 0.002,
            "optimizer.weight_decay": 1e-4,
            "trainer.max_epochs": 80,
        },
        reports_selected=True,
    ),
    "arrays": DataPreset(settings={"trainer.max_epochs": 100}),
    "folder": DataPreset(
        settings={"model.name": "resnet18.a1_in1k", "data.size": 224, "trainer.max_epochs": 30},
        has_layout=True,
    ),
}
# Photos are stored at 8/7 of the size trained on, which leaves room to crop. Small ones are padded.
LARGEST_PADDED = 64
OWN_VALIDATION = 0.1  # the share of a user's own data that chooses the saved model
NOT_YET_LOADED = DataSummary(2, 10_000)
# The file and the labels of CIFAR-N that `noise.kind=human` reads.
HUMAN_LABELS = {
    "cifar10": ("CIFAR-10_human.pt", "worse_label"),
    "cifar100": ("CIFAR-100_human.pt", "noisy_label"),
}


def preset_of(data: str) -> DataPreset:
    """A user's own source is treated as arrays are."""
    return DATA_PRESETS.get(data, DATA_PRESETS["arrays"])
