"""The record and the result of an old run. Nothing here imports torch or reads the run's data."""

from pathlib import Path
from typing import Any

from noisylab.config.loading import Settings, flattened
from noisylab.config.recipe import result_keys
from noisylab.migrations.configs import old_method, upgraded_config
from noisylab.migrations.presets import changed_presets
from noisylab.output.formats import LOG

# Presets derive these from a run's length, and a run that was made longer kept its first values.
FROM_THE_LENGTH = ("method.warmup_epochs", "optimizer.drop_epoch")

# These built-in configs set `augment: []`, and now leave that key to the method's presets.
WITH_NO_AUGMENT = ("standard.yaml", "demo.yaml")


def was_made_longer(folder: Path) -> bool:
    return (folder / LOG).is_file() and b"trainer.max_epochs was" in (folder / LOG).read_bytes()


def chosen_keys(version: int, settings: Settings, folder: Path) -> Settings:
    """Every setting counts as the user's choice, unless it is known to have been a preset."""
    keys = result_keys(settings)
    presets = [key for key, old in changed_presets(version, keys).items() if keys.get(key) == old]
    presets += ["model.frozen", *["data.mirror"] * (version == 1)]
    if f"{settings['name']}.yaml" in WITH_NO_AUGMENT and keys["augment"] in ([], ["mixup"]):
        presets += ["augment", "method.warmup_augment"]
    presets += FROM_THE_LENGTH if was_made_longer(folder) else ()
    return {key: value for key, value in keys.items() if key not in presets}


def upgraded_run(
    record: dict[str, Any], saved: Settings, defaults: Settings, folder: Path
) -> tuple[dict[str, Any], Settings]:
    """The run's record and its config. `defaults` are the schema's, section by section."""
    # Version 2 could give a new run the presets and readers of version 1.
    version, settings = saved.get("version", 1), upgraded_config(saved)
    for name, default in defaults.items():
        stored: Any = settings.get(name, default)
        settings[name] = default | stored if isinstance(default, dict) else stored
    keys = flattened(settings)
    missing = {
        "readers": version,
        "chosen": chosen_keys(version, settings, folder),
        "code": {},
        # On a CPU, version 1 chose float32 unless it was told otherwise.
        "precision": {"cpu": keys["trainer.precision"] or "32-true"},
        "citation": old_method(keys["method.name"]).get("citation", ""),
        "told_noise_rate": "method.noise_rate" in keys,
        "length_keys": list(FROM_THE_LENGTH),
    }
    return missing | record, settings


def upgraded_result(result: dict[str, Any], settings: Settings) -> dict[str, Any]:
    if result["format_version"] > 1:
        return result
    # Version 1 held out no validation images, so those that chose a model came with the data.
    clean = settings["noise"]["kind"] != "none" or settings["data"]["name"] == "clothing1m"
    selected_on = "clean validation labels" if clean else "the validation set's own labels"
    missing = dict.fromkeys(("selected_acc", "noise_caution", "noise_interval"))
    return missing | {"selected_on": selected_on, "stopped_early": False} | result
