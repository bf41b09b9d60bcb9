"""Augmentations by name. Classes are imported on use, so listing the names does not load torch."""

from pkgutil import resolve_name
from typing import Any

SINGLE_OPERATIONS = (
    *("flip", "rotate", "translate_x", "translate_y", "shear_x", "shear_y", "invert", "equalize"),
    *("posterize", "contrast", "autocontrast", "brightness", "sharpness", "solarize", "color"),
)
TRANSFORMS = {
    "crop": "augment.basic:Crop",
    **dict.fromkeys(SINGLE_OPERATIONS, "augment.basic:RandomOperation"),
    "autoaugment": "augment.policies:AutoAugment",
    "randaugment": "augment.policies:RandAugment",
    "trivialaugment": "augment.policies:TrivialAugment",
    "augmix": "augment.policies:AugMix",
    "cutout": "augment.policies:Cutout",
}
MIXERS = {
    "mixup": "augment.mixing:Mixup",
    "cutmix": "augment.mixing:CutMix",
}
AUGMENTATIONS = TRANSFORMS | MIXERS


def create(name: str, defaults: dict[str, Any] | None = None, /, **parameters: Any) -> Any:
    """The named augmentation. `defaults` describe the data; it takes those that it can use."""
    return build(resolve_name(AUGMENTATIONS[name]), name, defaults, parameters)


def build(kind: Any, name: str, defaults: dict[str, Any] | None, parameters: dict[str, Any]) -> Any:
    offered = (defaults or {}) | {"operation": name}
    return kind(**{key: offered[key] for key in offered.keys() & kind.model_fields} | parameters)
