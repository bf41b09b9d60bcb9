"""Weights that come from a user's file: `model.weights`, or one that a plug-in network loads."""

import argparse
import logging
from collections.abc import Iterator, Mapping
from hashlib import file_digest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.dataset import fingerprint
from datamodules.errors import first_few
from lightning_modules.networks.classifier import head_of
from lightning_modules.step.engine import one_line
from noisylab import plugins
from noisylab.config.schema import Config, Model
from noisylab.errors import UserError

log = logging.getLogger(__name__)
State = dict[str, Tensor]


def weights_path(model: Model) -> Path | None:
    return Path(model.weights).expanduser() if model.weights else None


def existing_weights(model: Model) -> Path | None:
    if (path := weights_path(model)) and not path.is_file():
        raise UserError(f"model.weights: {path} is not a file.")
    return path


def weights_fingerprint(model: Model) -> str | None:
    if (path := existing_weights(model)) is None:
        return None
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:16]


def state_fingerprint(state: State) -> str:
    return fingerprint(*(tensor.cpu().double().numpy() for tensor in state.values()))


def loaded_weights_fingerprint(config: Config) -> str | None:
    """Of the tensors that a plug-in network has under any seed, which are those that it loads.

    Random ones are left out, since another processor can round the same draws differently.
    """
    if not (plugins.is_plugin(config.model.name) and config._summary):
        return None
    create, sizes = (
        plugins.load(config.model.name, {}),
        (len(config.data.mean or ()), config._summary.classes),
    )
    options = plugins.checked_options(create, config.model.options, "model", 2)
    states = []
    for seed in (0, 1):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            try:
                states.append(create(*sizes, **options).state_dict())
            except FileNotFoundError:
                return None  # A run that has begun holds the file's weights in its checkpoint.
    first, second = states
    return state_fingerprint({key: first[key] for key in first if first[key].equal(second[key])})


def tensors_in(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor of a checkpoint by its dotted path, however the checkpoint nests them."""
    if isinstance(content, Tensor):
        yield prefix.removesuffix("."), content
    elif isinstance(content, Mapping | list):
        for key, value in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from tensors_in(value, f"{prefix}{key}.")


def read_weights(path: Path) -> State:
    try:
        # Self-supervised checkpoints often hold their command's arguments too.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return dict(tensors_in(torch.load(path, map_location="cpu", weights_only=True)))
    except Exception as error:  # The unpickler raises all kinds on a damaged file.
        raise UserError(
            f"model.weights: {path} is damaged, or holds code besides tensors ({one_line(error)}). "
            "Save the network's state_dict() alone."
        ) from error


def under_best_prefix(tensors: State, wanted: list[str]) -> tuple[str, State]:
    """The part of a checkpoint that has most of the `wanted` names; of equals, the first."""
    if not any("shortcut" in name for name in wanted):  # SupContrast's word for torchvision's
        tensors = {key.replace(".shortcut.", ".downsample."): t for key, t in tensors.items()}
    ending = f".{wanted[0]}"
    prefixes = [key.removesuffix(wanted[0]) for key in tensors if f".{key}".endswith(ending)]
    prefix = max(prefixes or [""], key=lambda p: sum(p + name in tensors for name in wanted))
    return prefix, {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}


def load_weights(body: nn.Module, model: Model) -> None:
    """Every tensor but the head's must be in the file. A head that is not there starts afresh."""
    if (path := existing_weights(model)) is None:
        return
    state, head = body.state_dict(), head_of(body)
    head_prefix = tuple(f"{name}." for name, part in body.named_modules() if part is head)
    needed = [key for key in state if not key.startswith(head_prefix)]
    needed = [key for key in needed if not key.endswith("num_batches_tracked")]
    prefix, found = under_best_prefix(read_weights(path), needed or list(state))
    if type(body).__module__ == "timm.models.vision_transformer":
        from timm.models.vision_transformer import checkpoint_filter_fn

        # It resamples the position embedding to the size of the images.
        found = checkpoint_filter_fn(found, body)  # type: ignore[arg-type]
    fitting = {key: found[key] for key in state if key in found}
    fitting = {key: tensor for key, tensor in fitting.items() if tensor.shape == state[key].shape}
    problems = [
        f"{key} is {tuple(found[key].shape)} there and {tuple(state[key].shape)} here"
        if key in found
        else f"{key} is missing"
        for key in needed
        if key not in fitting
    ]
    # Layers that the network lacks mean a deeper one, whose first blocks would pass unnoticed.
    stages = {key.partition(".")[0] for key in needed}
    extra = (key for key in found if key not in state and key.partition(".")[0] in stages)
    problems += [f"{key} has no place here" for key in extra]
    if problems:
        raise UserError(f"model.weights: {path} does not fit {model.name}:{first_few(problems)}")
    head_keys = [key for key in state if key.startswith(head_prefix)]
    has_head = all(key in fitting for key in head_keys)
    body.load_state_dict(
        {k: t for k, t in fitting.items() if has_head or k not in head_keys}, False
    )
    log.info(
        "Starting from %s%s, with %s head.",
        *(path, f" (under {prefix})" if prefix else "", "its" if has_head else "a new"),
    )
