"""Settings and presets together as a checked config, and what makes two configs one experiment."""

import hashlib
import json
from typing import Any

from pydantic import ValidationError

from datamodules.registry import NOISES
from noisylab.config import presets
from noisylab.config.loading import Settings, flattened, merged, nested
from noisylab.config.presets import Facts
from noisylab.config.schema import METHOD_SECTIONS, Config, parts
from noisylab.errors import UserError, did_you_mean

# These say where and how a run is carried out, not what it is.
CIRCUMSTANCES = (
    *("name", "output_dir", "accelerate", "checkpoint_seconds", "wandb.", "noise.path"),
    *("data.root", "data.workers", "data.max_skipped", "trainer.accelerator", "trainer.devices"),
    *("trainer.num_nodes", "trainer.strategy", "trainer.precision", "trainer.sync_batchnorm"),
    *("trainer.deterministic", "trainer.enable_progress_bar", "study"),
)


def resolve(settings: Settings, facts: Facts | None = None) -> Config:
    """`facts` describe a user's own data; without them, presets that need them are provisional."""
    chosen: Settings = {}
    config = validated(settings)
    facts = facts or presets.KNOWN.get(config.data.name, presets.UNSEEN)
    for stage in presets.STAGES:
        chosen = merged(chosen, nested(stage(config, facts)))
        config = validated(merged(chosen, settings))
    config = presets.with_mixer(config)
    check_noise(config)
    check_method(config)
    return config


def validated(settings: Settings) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problems = dict(map(explained, reversed(error.errors())))
        raise UserError("\n".join(reversed(problems.values()))) from error


def valid_keys() -> list[str]:
    methods = [f"method.{key}" for kind in METHOD_SECTIONS.values() for key in kind.model_fields]
    return [*flattened(Config().settings()), *Config.model_fields, *methods]


def explained(error: Any) -> tuple[str, str]:
    """The key at fault, and a sentence about it."""
    path = [str(part) for part in error["loc"]]
    method = path.pop(1) if path[0] == "method" and len(path) > 1 else None
    key = ".".join(path[:2])
    if error["type"] == "extra_forbidden" and key in valid_keys():
        return key, f"{key} is not a setting of the {method} method."
    if error["type"] == "extra_forbidden":
        keys = valid_keys()
        elsewhere = [other for other in keys if other.endswith(f".{path[-1]}")]
        hint = f"Did you mean {elsewhere[0]}?" if elsewhere else did_you_mean(key, keys)
        return key, f"Unknown key {key}. {hint}"
    if error["type"] == "value_error":
        return key, f"{key}: {error['ctx']['error']}"
    if error["type"] == "model_type":
        return key, f"{key} is a section: write {key}.KEY=VALUE instead."
    return key, f"{key}: {error['msg'].replace('Input', 'it', 1)}, not {error['input']!r}."


def check_noise(config: Config) -> None:
    noise, kind = config.noise, NOISES[config.noise.kind]
    if kind.only_for and config.data.name not in kind.only_for:
        raise UserError(
            f"noise.kind={noise.kind} is defined for {' and '.join(kind.only_for)}, not for "
            f"{config.data.name}. For a class map of your own, use noise.kind=matrix and noise.map."
        )
    given = noise.model_dump(exclude={"kind", "seed"}, exclude_none=True)
    if noise.kind == "none" and noise.rate == 0:
        noise.rate = None
        del given["rate"]
    for key in given.keys() - kind.options:
        raise UserError(f"noise.{key} has no effect with noise.kind={noise.kind}; leave it out.")
    if noise.kind == "matrix":
        if given.keys() not in ({"matrix"}, {"map", "rate"}):
            raise UserError("noise.kind=matrix needs noise.matrix alone, or noise.map and a rate.")
    elif missing := sorted(kind.options - given.keys()):
        raise UserError(f"noise.kind={noise.kind} needs noise.{missing[0]}.")


def check_method(config: Config) -> None:
    model, entries = config.model, [parts(entry) for entry in config.augment]
    for key, network in (("stem", "resnet18"), ("final_norm", "preact_resnet18")):
        if getattr(model, key) is not None and model.name != network:
            raise UserError(f"model.{key} is a setting of {network}, not of {model.name}.")
    if model.pretrained and (
        model.name in ("preact_resnet18", "small_cnn") or model.stem == "cifar"
    ):
        raise UserError(f"This {model.name} has no pretrained weights; name a timm model instead.")
    if config.method.name != "standard" and any(options.get("jsd") for _, options in entries):
        raise UserError("AugMix's consistency loss (jsd) is for method.name=standard only.")
    if config.data.size is not None and config.data.name not in ("folder", "clothing1m"):
        raise UserError(f"data.size is for image files; {config.data.name} keeps its own size.")
    if config.data.size is None and config.data.name in ("folder", "clothing1m"):
        raise UserError("data.size needs a value: image files are brought to one size.")


def recipe(settings: Settings) -> Settings:
    """The dotted keys of resolved settings that can change a run's result."""
    return {k: v for k, v in flattened(settings).items() if not k.startswith(CIRCUMSTANCES)}


def differences(old: Settings, new: Settings) -> dict[str, tuple[Any, Any]]:
    pairs = {key: (old.get(key), new.get(key)) for key in old | new}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def unseeded(settings: Settings) -> Settings:
    """What the repeats of one experiment share."""
    return {k: v for k, v in recipe(settings).items() if k not in ("seed", "noise.seed")}
