"""What makes two configs one experiment, also across releases."""

import hashlib
import json
from typing import Any

from datamodules.discovery.listing import LAYOUT_KEYS
from noisylab.config.loading import Settings, flattened

# These say where and how a run is carried out, not what it is.
EXECUTION_KEYS = (
    *("name", "output_dir", "accelerate", "checkpoint_seconds", "wandb.", "noise.path", "study"),
    *("data.root", "data.workers", "data.max_skipped", "trainer.accelerator", "trainer.devices"),
    *("trainer.num_nodes", "trainer.strategy", "trainer.precision", "trainer.sync_batchnorm"),
    *("trainer.deterministic", "trainer.enable_progress_bar", "trainer.loggers"),
    "on_code_change",
)
# These act only through the presets that they choose, which are in the recipe.
PRESET_KEYS = ("version", "data.mirror")
# Each key that version 1 lacked, with the value that does what version 1 did. At that value a key
# is left out of the recipe, so adding one changes no stored run's hash or resume check.
ADDED_KEYS: Settings = {
    **dict.fromkeys(("data.options", "noise.options", "model.options")),
    **dict.fromkeys(
        ("optimizer.restart_epochs", "optimizer.clip_norm", "optimizer.final_momentum")
    ),
    **dict.fromkeys(f"data.{key}" for key in ("fit", *LAYOUT_KEYS)),
    "data.validation": 0,
    "data.imbalance": 1,
    "noise.numbering": None,
    "model.interpolation": "bilinear",
    "trainer.patience": None,
    "optimizer.name": "sgd",
    "optimizer.drop_factor": 10,
    "optimizer.warmup": 0.03,
    "optimizer.min_lr": 0,
    "trainer.callbacks": [],
}


def result_keys(settings: Settings) -> Settings:
    """The dotted keys that can change a run's result."""
    return {k: v for k, v in flattened(settings).items() if not k.startswith(EXECUTION_KEYS)}


def recipe(settings: Settings) -> Settings:
    """What identifies the experiment of resolved settings."""
    return {
        key: value
        for key, value in result_keys(settings).items()
        if key not in PRESET_KEYS and not (key in ADDED_KEYS and value == ADDED_KEYS[key])
    }


def unseeded(keys: Settings) -> Settings:
    """Of dotted keys, those that the repeats of one experiment share."""
    return {key: value for key, value in keys.items() if key not in ("seed", "noise.seed")}


def differences(old: Settings, new: Settings) -> dict[str, tuple[Any, Any]]:
    pairs = {k: (old.get(k, ADDED_KEYS.get(k)), new.get(k, ADDED_KEYS.get(k))) for k in old | new}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def digest(content: Any, length: int = 8) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:length]


def folder_hash(content: Any, version: int) -> str:
    """Its length tells the folders of version 1 from later ones without opening them."""
    return digest(content, 8 if version == 1 else 10)
