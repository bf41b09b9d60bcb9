"""Refusing settings that contradict each other, or that could have no effect."""

from typing import Any

from augment.registry import MIXERS
from datamodules.discovery.listing import LAYOUT_KEYS
from lightning_modules.registry import NETWORKS
from noisylab import plugins
from noisylab.config.data_presets import OWN_VALIDATION, preset_of
from noisylab.config.frozen import FEATURE_MIXER
from noisylab.config.schema import Config, noise_kind, parts
from noisylab.errors import UserError

# Keys under `optimizer`, and the schedules on which they have an effect.
SCHEDULE_KEYS = {
    **dict.fromkeys(("drop_epoch", "final_momentum"), ("step", "linear")),
    "drop_factor": ("step",),
    **dict.fromkeys(("warmup", "min_lr", "restart_epochs"), ("cosine",)),
}
# Keys under `model`, and the network that has them.
NETWORK_KEYS = {"stem": "resnet18", "final_norm": "preact_resnet18"}


def check_noise(config: Config) -> None:
    noise, kind = config.noise, noise_kind(config.noise.kind)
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
    if given.pop("numbering", None) and noise.matrix:
        raise UserError("noise.numbering has no effect on noise.matrix; leave it out.")
    if noise.kind == "matrix":
        if given.keys() not in ({"matrix"}, {"map", "rate"}):
            raise UserError("noise.kind=matrix needs noise.matrix alone, or noise.map and a rate.")
    elif not plugins.is_plugin(noise.kind) and (
        missing := sorted(kind.options - given.keys() - {"numbering"})
    ):
        raise UserError(f"noise.kind={noise.kind} needs noise.{missing[0]}.")


def is_asked_for(config: Config, key: str) -> bool:
    """Whether the user set a key under `data` to something. A saved config sets every key."""
    chosen = config._chosen.get("data", {})
    saved = {"holdout", "workers", "max_skipped", "resident_gib"} <= chosen.keys()
    usual = saved and chosen.get(key) in (
        type(config.data).model_fields[key].default,
        OWN_VALIDATION,
    )
    return not usual and bool(chosen.get(key))


def check_data(config: Config) -> None:
    data, from_files = config.data, preset_of(config.data.name).from_files
    if plugins.is_plugin(data.name):
        return
    if data.options is not None:
        raise UserError(f"data.options is for a data set of your own code, not for {data.name}.")
    unused = [*(() if preset_of(data.name).has_layout else (*LAYOUT_KEYS, "resident_gib"))]
    for key in unused + ([] if from_files else ["fit", "max_skipped", "workers"]):
        if is_asked_for(config, key):
            raise UserError(f"data.{key} has no effect on {data.name}; leave it out.")
    if data.size is not None and not from_files:
        raise UserError(f"data.size is for image files; {data.name} keeps its own size.")
    if data.size is None and from_files:
        raise UserError("data.size needs a value: image files are brought to one size.")


def check_model(config: Config, method: Any) -> None:
    model = config.model
    if method.frozen and not model.frozen:
        raise UserError(f"The {config.method.name} method needs model.frozen=true.")
    for key, network in NETWORK_KEYS.items():
        if getattr(model, key) is not None and model.name != network:
            raise UserError(f"model.{key} is a setting of {network}, not of {model.name}.")
    not_in_timm = model.name in NETWORKS and (model.name != "resnet18" or model.stem == "cifar")
    if model.pretrained and (not_in_timm or plugins.is_plugin(model.name)):
        raise UserError(f"This {model.name} has no pretrained weights; name a timm model instead.")
    if model.options is not None and not plugins.is_plugin(model.name):
        raise UserError(f"model.options is for a network of your own code, not for {model.name}.")


def check_augment(config: Config, method: Any) -> None:
    name, entries = config.method.name, [parts(entry) for entry in config.augment]
    if method.frozen and entries:
        raise UserError(f"The {name} method reads each image once, so augment has no effect.")
    if not method.has_consistency_loss and any(options.get("jsd") for _, options in entries):
        raise UserError(f"The {name} method has no term for AugMix's consistency loss (jsd).")
    mixers = [entry for entry, _ in entries if is_mixer(entry)]
    if mixers and method.mixing(method.Options(**config.method.options)) is None:
        raise UserError(f"The {name} method does not mix samples, so {mixers[0]} has no effect.")
    for mixer in mixers if config.model.frozen else ():
        if mixer != FEATURE_MIXER:
            raise UserError(
                f"{mixer} mixes pixels, and with model.frozen=true a batch holds features. "
                f"Use {FEATURE_MIXER}, which mixes those."
            )


def is_mixer(name: str) -> bool:
    if not plugins.is_plugin(name):
        return name in MIXERS
    return hasattr(plugins.load(name, {}), "plan")


def check_optimizer(config: Config) -> None:
    optimizer = config.optimizer
    if optimizer.nesterov and (optimizer.name != "sgd" or not optimizer.momentum):
        raise UserError("optimizer.nesterov is for SGD with momentum.")
    if optimizer.schedule == "linear" and isinstance(optimizer.drop_epoch, list):
        raise UserError("optimizer.schedule=linear starts to fall at one optimizer.drop_epoch.")
    for key, schedules in SCHEDULE_KEYS.items():
        usual = type(optimizer).model_fields[key].default
        if getattr(optimizer, key) != usual and optimizer.schedule not in schedules:
            raise UserError(
                f"optimizer.{key} has no effect with optimizer.schedule={optimizer.schedule}; "
                "leave it out."
            )
