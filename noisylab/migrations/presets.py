"""The presets that have changed since an old version, with the values that they had.

Old runs did not record which of their settings the user chose. A value that is listed here is taken
for a preset, so the command that made the run still finds it.
"""

from noisylab.config.data_presets import preset_of
from noisylab.config.loading import Settings
from noisylab.migrations.configs import old_method

NUMERALS = ("digits", "mnist")


def changed_presets(version: int, keys: Settings) -> Settings:
    """`keys` are the dotted keys of a complete config, and so are those returned."""
    data, method = keys["data.name"], old_method(keys["method.name"])
    presets: Settings = dict(method.get("presets", {}).get(version, {}).get(data, {}))
    if preset_of(data).has_layout:
        presets["data.fit"] = "squeeze"
    # The backbone was given this side in place of some sizes that the user had set.
    if keys.get("model.input_size") == 140 and method.get("frozen"):
        presets["model.input_size"] = 140
    if version > 1:
        return presets
    presets |= {"data.validation": 0, "data.fit": None}
    presets["data.mirror"] = data not in NUMERALS or "flip" in keys["augment"]
    # A pretrained network took the statistics of a built-in data set, and not its own.
    if (summary := preset_of(data).summary) and not method.get("frozen"):
        presets |= {"data.mean": list(summary.mean or ()), "data.std": list(summary.std or ())}
    return presets
