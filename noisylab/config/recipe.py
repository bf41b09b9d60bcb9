"""What makes two configs one experiment."""

import hashlib
import json
from typing import Any

from noisylab.config.loading import Settings, flattened

# Files count by their content, which a run's fingerprints cover, and not by where they lie.
FILE_KEYS = ("data.root", "noise.path", "model.weights")
# These say where and how a run is carried out, not what it is.
EXECUTION_KEYS = (
    *FILE_KEYS,
    *("name", "output_dir", "accelerate", "checkpoint_seconds", "on_code_change", "wandb."),
    *("study", "data.workers", "data.max_skipped", "trainer.accelerator", "trainer.devices"),
    *("trainer.num_nodes", "trainer.strategy", "trainer.precision", "trainer.sync_batchnorm"),
    *("trainer.deterministic", "trainer.enable_progress_bar", "trainer.loggers"),
)


def result_keys(settings: Settings) -> Settings:
    """The dotted keys that can change a run's result."""
    return {k: v for k, v in flattened(settings).items() if not k.startswith(EXECUTION_KEYS)}


def recipe(settings: Settings) -> Settings:
    """What identifies the experiment of resolved settings."""
    # `data.mirror` acts only through the augmentations that it chooses, which are in the recipe.
    return {key: value for key, value in result_keys(settings).items() if key != "data.mirror"}


def unseeded(keys: Settings) -> Settings:
    """Of dotted keys, those that the repeats of one experiment share."""
    return {key: value for key, value in keys.items() if key not in ("seed", "noise.seed")}


def differences(old: Settings, new: Settings) -> dict[str, tuple[Any, Any]]:
    pairs = {k: (old.get(k), new.get(k)) for k in old | new}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def digest(content: Any, length: int = 8) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:length]


def folder_hash(content: Any) -> str:
    """What makes a new folder's name unique."""
    return digest(content, 10)
