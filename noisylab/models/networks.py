"""Building a network by name: one of ours, one of timm's, or a user's own."""

import inspect
import logging
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import nn
from torch.nn.modules.module import _IncompatibleKeys

from lightning_modules.registry import NETWORKS
from noisylab import plugins
from noisylab.config.schema import Model
from noisylab.errors import UserError, did_you_mean
from noisylab.models.weights import load_weights

log = logging.getLogger(__name__)
WEIGHTS = "model.safetensors"
OFFLINE = "Without internet, copy a filled Hugging Face cache to this machine."


def timm_config(name: str) -> Any:
    import timm

    if not timm.is_model(name):
        hint = did_you_mean(name, [*NETWORKS, *timm.list_models()])
        raise UserError(f"model.name: {name!r} is unknown. {hint}")
    try:
        return timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UserError(f"model.name: {error}") from error


def pretrained_statistics(name: str, channels: int) -> tuple[np.ndarray, np.ndarray]:
    if (config := timm_config(name)) is None:
        raise UserError(f"timm has no pretrained weights for {name}.")
    mean, std = np.array(config.mean), np.array(config.std)
    return (mean, std) if channels == len(mean) else (mean.mean()[None], std.mean()[None])


def cached_weights(name: str) -> dict[str, str]:
    """Where the cache holds the weights, for timm; or nothing, once the hub is known to answer.

    Left to itself, the hub's client asks even for a cached file, and retries silently for a minute.
    """
    import huggingface_hub as hub

    config = timm_config(name)
    if config is None or not config.hf_hub_id or config.hf_hub_filename or config.custom_load:
        return {}
    if isinstance(file := hub.try_to_load_from_cache(config.hf_hub_id, WEIGHTS), str):
        return {"file": file}
    log.info("Downloading the weights of %s from Hugging Face.", name)
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(config.hf_hub_id, WEIGHTS), timeout=10)
    except (hub.errors.EntryNotFoundError, hub.errors.OfflineModeIsEnabled):
        pass  # timm goes on to look for the weights in other formats.
    except Exception as error:  # The client passes on whatever the network raises.
        raise UserError(f"The weights of {name} cannot be fetched: {error}\n{OFFLINE}") from error
    return {}


def create_body(
    model: Model, shape: Sequence[int], classes: int, with_weights: bool = True
) -> nn.Module:
    """A network for images of `shape` (channels, height, width).

    Without `with_weights` nothing is fetched or read, since the caller has weights to load.
    """
    if plugins.is_plugin(model.name):
        body = plugin_body(model, shape[0], classes, with_weights)
    else:
        body = named_body(model, shape, classes, download=with_weights and not model.weights)
    if with_weights:
        load_weights(body, model)
    return body


class NoWeights(dict[str, Any]):
    """What a missing checkpoint holds: nothing, under any key."""

    def __missing__(self, key: str) -> "NoWeights":
        return self


def plugin_body(model: Model, channels: int, classes: int, with_weights: bool) -> nn.Module:
    create = plugins.load(model.name, {})
    options = plugins.checked_options(create, model.options, "model", 2)
    try:
        return create(channels, classes, **options)
    except FileNotFoundError as error:
        missing = UserError(
            f"{model.name} reads a file that is missing: {error}. Weights that are given as "
            "model.weights are not needed again once the run has begun."
        )
        if with_weights:
            raise missing from error
    # The caller is about to replace every weight, so the plug-in's own loading can be skipped.
    with (
        patch("torch.load", return_value=NoWeights()),
        patch.object(nn.Module, "load_state_dict", return_value=_IncompatibleKeys([], [])),
    ):
        try:
            return create(channels, classes, **options)
        except Exception as error:  # It needs the file for something else, or reads it otherwise.
            raise missing from error


def named_body(model: Model, shape: Sequence[int], classes: int, download: bool) -> nn.Module:
    size = (model.input_size,) * 2 if model.input_size else tuple(shape[1:])
    if model.name in NETWORKS and not model.pretrained:
        create = plugins.load(model.name, NETWORKS)
        options = model.model_dump(include={"stem", "final_norm"}, exclude_none=True)
        if "size" in inspect.signature(create).parameters:
            options["size"] = size
        return create(shape[0], classes, **options)
    import timm

    fixed_size = getattr(timm_config(model.name), "fixed_input_size", False)
    overlay = cached_weights(model.name) if model.pretrained and download else {}
    try:
        return timm.create_model(
            model.name,
            pretrained=model.pretrained and download,
            pretrained_cfg_overlay=overlay,
            num_classes=classes,
            in_chans=shape[0],
            img_size=size if fixed_size else None,
        )
    except Exception as error:  # timm asserts on sizes, and the hub's client raises all kinds.
        raise UserError(
            f"timm could not build {model.name} for images of {size[0]} × {size[1]}, or fetch its "
            f"weights: {error}\nmodel.input_size rescales the images. {OFFLINE}"
        ) from error
