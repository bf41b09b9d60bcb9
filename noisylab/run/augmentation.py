"""From a config's lists of augmentations to the callbacks that apply them."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pytorch_lightning import Callback

from augment import registry
from augment.callbacks import Augment, Mix
from augment.parameters import Augmentation
from lightning_modules.options import Entry, views_among
from noisylab import plugins
from noisylab.config.checks import is_mixer
from noisylab.config.data_presets import preset_of
from noisylab.config.resolving import method_class
from noisylab.config.schema import Config, parts
from noisylab.data.source import crop_size_of
from noisylab.errors import UserError, did_you_mean


def create_augmentation(config: Config, entry: Entry) -> Any:
    name, parameters = parts(entry)
    kind, crop_size = plugins.load(name, registry.AUGMENTATIONS), crop_size_of(config)
    if not (isinstance(kind, type) and issubclass(kind, Augmentation)):
        raise UserError(f"{name} is not a subclass of augment.parameters.Augmentation.")
    defaults: dict[str, Any] = {
        "fill": 128,
        "mean": config.data.mean or (0.5,),
        "window": crop_size,
    }
    if crop_size:
        defaults |= {"policy": "imagenet", "size": crop_size // 2}  # Cutout takes half of the side.
    # A plug-in's parameter may share a name with one of ours, and mean something else.
    defaults = (
        {} if plugins.is_plugin(name) else defaults | preset_of(config.data.name).augmentation
    )
    if is_mixer(name):
        method = method_class(config.method.name)
        defaults |= method.mixing(method.Options(**config.method.options))
    try:
        return registry.build(kind, name, defaults, parameters)
    except ValidationError as error:
        problem = error.errors()[0]
        key, fields = str(problem["loc"][0]), kind.model_fields
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            reason = f"It is unknown. {did_you_mean(key, fields)}"
        raise UserError(f"The parameter {key} of the augmentation {name}: {reason}") from error


def method_views(config: Config) -> dict[str, list[Entry]]:
    """The views to which the method's options give transforms."""
    return {
        view: entries for view, entries in views_among(config.method.options).items() if entries
    }


def augmentation_callbacks(config: Config) -> list[Callback]:
    """A callback for each view that the method asks for, and one for mixing."""
    mixers = [entry for entry in config.augment if is_mixer(parts(entry)[0])]
    consistency = [entry for entry in config.augment if parts(entry)[1].get("jsd")]
    views: dict[str, Sequence[Entry]] = {
        "train": [entry for entry in config.augment if entry not in mixers + consistency],
        "consistency": consistency,
        **method_views(config),
    }
    callbacks: list[Callback] = [
        Augment(*(create_augmentation(config, entry) for entry in entries), view=view)
        for view, entries in views.items()
        if entries
    ]
    if mixers:
        required = method_class(config.method.name).required_mixer
        callbacks.append(
            Mix(
                *(create_augmentation(config, entry) for entry in mixers),
                seed=config.seed,
                fallback=required and create_augmentation(config, required),
            )
        )
    return callbacks
