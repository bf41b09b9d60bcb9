"""The `config.yaml` of an old run."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

REMOVED_KEYS = {
    "version": "version is no longer a key: leave it out. Stored runs keep their own settings, and "
    "CHANGELOG.md lists the keys that give a new run the old ones."
}
# A config that a run saved has all of these, and one that a person wrote has no reason to.
SAVED = {"version", "name", "output_dir", "seed", "accelerate", "checkpoint_seconds", "study"}


@cache
def old_method(name: str) -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name("methods.yaml").read_bytes()).get(name, {})


def upgraded_config(settings: dict[str, Any]) -> dict[str, Any]:
    """Keys that the config lacks are left to the schema, whose defaults change nothing."""
    upgraded = {key: value for key, value in settings.items() if key != "version"}
    if old_method(settings["method"]["name"]).get("frozen"):
        upgraded["model"] = {"frozen": True} | settings["model"]
    if settings.get("version", 1) == 1 and "flip" in settings["augment"]:
        # Version 1's configs flipped every kind of data, where today's ask `data.mirror`.
        upgraded["data"] = settings["data"] | {"mirror": True}
    if study := settings.get("study"):
        # Version 1 set the published figures beside the study's three tables, known by name.
        published = study["name"] in ("table2", "table3", "table4")
        upgraded["study"] = {"published": published, "overrides": {}} | study
    return upgraded


def upgraded_config_file(settings: dict[str, Any]) -> dict[str, Any]:
    """For a file given as `--config`, which may be one that an old run saved."""
    return upgraded_config(settings) if settings.keys() >= SAVED else settings
