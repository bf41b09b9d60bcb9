"""Whether a command asks for the experiment that a stored specification describes.

Only what the user set, then or now, is compared. The run keeps the presets that it began with,
whatever they have become since.
"""

from collections.abc import Callable
from typing import Any

from noisylab.config.data_presets import DataSummary
from noisylab.config.loading import Settings, flattened, merged, nested
from noisylab.config.recipe import differences, result_keys
from noisylab.config.resolving import (
    method_class,
    validated,
    with_common_presets,
    with_options,
    with_presets,
)
from noisylab.config.schema import Config
from noisylab.run.code import plugins_in
from noisylab.run.specification import Specification, chosen_in

Changes = dict[str, tuple[Any, Any]]  # by dotted key: the stored value, and the one asked for
LENGTH = "trainer.max_epochs"


def keys_in_question(stored: Specification, settings: Settings) -> set[str]:
    before, now = stored.record["chosen"], chosen_in(settings)
    keys = set(differences(before, now)) | (before.keys() ^ now.keys())
    # A folder must not be able to run code that the command would not have run.
    named = set(plugins_in(settings))
    for key, value in result_keys(stored.settings).items():
        if not named.issuperset(plugins_in(nested({key: value}))):
            keys.add(key)
    return keys


def changed_settings(
    stored: Specification, settings: Settings, summary: Callable[[], DataSummary | None]
) -> Changes:
    """`summary` describes the run's data, and is called only if a preset could depend on it."""
    if not (keys := keys_in_question(stored, settings)):
        return {}
    old = result_keys(stored.settings)
    if "data.mirror" not in stored.record["chosen"]:
        # This preset decides what the user's `auto_flip` means.
        settings = merged({"data": {"mirror": old["data.mirror"]}}, settings)

    def changes_of(config: Config) -> Changes:
        found = differences(old, result_keys(config.settings()))
        return {key: pair for key, pair in found.items() if key in keys}

    changes = changes_of(with_presets(settings))
    longer = {LENGTH: changes[LENGTH]} if is_longer(changes) else {}
    if changes.keys() & (flattened(settings).keys() - longer.keys()):
        return {key: pair for key, pair in changes.items() if key in flattened(settings)}
    # What is left are keys that the command leaves to presets, which depend on data and length.
    settings = merged(settings, nested({LENGTH: old[LENGTH]})) if longer else settings
    return changes_of(with_presets(settings, summary())) | longer


def is_longer(changes: Changes) -> bool:
    return LENGTH in changes and changes[LENGTH][1] > changes[LENGTH][0]


def continued_config(
    stored: Specification, settings: Settings, epochs: int | None = None
) -> Config:
    """The stored experiment, carried out where and how `settings` say."""
    # Presets for the data and the noise come first, since one of them is the path of a label file.
    _, common = with_common_presets(settings)
    execution = merged(common, nested(stored.record.get("execution_presets", {})), settings)
    experiment = result_keys(stored.settings) | ({LENGTH: epochs} if epochs else {})
    keys = flattened(execution)
    execution = nested({key: keys[key] for key in keys.keys() - result_keys(execution).keys()})
    config = validated(merged(execution, nested(experiment)))
    config._chosen = settings
    config.method = with_options(config, method_class(config.method.name))
    return config
