"""The presets of `model.frozen=true`: the network that gives the features, and its image size."""

from typing import Any

from augment.registry import MIXERS
from lightning_modules.options import Problem, name_of

BACKBONE, PATCH = "vit_small_patch14_dinov2.lvd142m", 14
# The side that the backbone sees. Photos get the larger one, unless there are many of them.
SIDE, PHOTO_SIDE, MANY_PHOTOS = 140, 182, 5000
FEATURE_MIXER = "mixup"


def input_size(problem: Problem) -> int | None:
    size = problem.size or 0
    if not problem.pretrained:
        return None
    if size < SIDE or (size == PHOTO_SIDE and problem.samples > MANY_PHOTOS):
        return SIDE
    return size - size % PATCH if f"patch{PATCH}" in problem.network and size % PATCH else None


def frozen_presets(problem: Problem, by_method: dict[str, Any]) -> dict[str, Any]:
    """A method's presets, with the backbone in place of its network and Mixup for its mixers."""
    photo_side = PHOTO_SIDE if f"patch{PATCH}" in problem.network else 224
    presets: dict[str, Any] = by_method | {
        "model.input_size": input_size(problem),
        "model.interpolation": "bicubic",
        "data.size": problem.size and photo_side,
        "model.name": BACKBONE,
    }
    # A method that is written for frozen features knows which network it wants.
    if by_method["model.frozen"]:
        presets |= by_method
    transforms = [entry for entry in presets.get("augment", ()) if name_of(entry) not in MIXERS]
    if len(transforms) < len(presets.get("augment", ())):
        presets["augment"] = [*transforms, FEATURE_MIXER]
    return presets
