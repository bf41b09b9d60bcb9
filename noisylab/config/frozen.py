"""The presets of `model.frozen=true`: the network that gives the features, and its image size."""

from typing import Any

from augment.registry import MIXERS
from lightning_modules.options import Problem, name_of
from noisylab.config.data_presets import LARGEST_PADDED

BACKBONE, PATCH = "vit_small_patch14_dinov2.lvd142m", 14
# The side that the backbone sees. Photos get the larger one, unless there are many of them.
SIDE, PHOTO_SIDE, MANY_PHOTOS = 140, 182, 5000
GPU_SIDE = 224  # An audit uses this one where pixels cost little.
FEATURE_MIXER = "mixup"


def input_size(problem: Problem, size_is_chosen: bool) -> int | None:
    """Small images are scaled up, since a network with patches sees little in them as they are."""
    size = problem.size or 0
    if not problem.pretrained:
        return None
    many = not size_is_chosen and size == PHOTO_SIDE and problem.samples > MANY_PHOTOS
    if many or size <= LARGEST_PADDED:
        return SIDE
    return size - size % PATCH if f"patch{PATCH}" in problem.network and size % PATCH else None


def frozen_presets(
    problem: Problem, by_method: dict[str, Any], size_is_chosen: bool
) -> dict[str, Any]:
    """A method's presets, with the backbone in place of its network and Mixup for its mixers."""
    photo_side = PHOTO_SIDE if f"patch{PATCH}" in problem.network else 224
    presets: dict[str, Any] = by_method | {
        "model.input_size": input_size(problem, size_is_chosen),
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
