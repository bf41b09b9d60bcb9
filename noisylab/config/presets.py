"""The settings that the user left out: from the data, then the noise, then the method."""

import math
from pathlib import Path
from typing import Any

from augment.registry import MIXERS
from lightning_modules.options import Entry, Problem, name_of
from noisylab.config.data_presets import (
    HUMAN_LABELS,
    OWN_VALIDATION,
    DataSummary,
    preset_of,
)
from noisylab.config.loading import Settings
from noisylab.config.schema import AUTO_FLIP, Config, noise_kind
from noisylab.plugins import is_plugin


def data_choices(draft: Config) -> Settings:
    kind = "symmetric" if draft.noise.rate else "none"
    preset = preset_of(draft.data.name)
    chosen = {"noise.kind": kind} | preset.settings
    if preset.summary is None:
        chosen |= {
            "data.validation": OWN_VALIDATION,
            "data.fit": "fold" if preset.has_layout else None,
        }
    return chosen


def noise_choices(draft: Config) -> Settings:
    kind = draft.noise.kind
    usual: Settings = {
        "rate": 0.5 if kind == "symmetric" else None if draft.noise.matrix else 0.4,
        "include_true_class": True,
    }
    if draft.data.name in HUMAN_LABELS and kind == "human":
        file, usual["variant"] = HUMAN_LABELS[draft.data.name]
        usual["path"] = str(Path(draft.data.root, file))
    offered = () if is_plugin(kind) else noise_kind(kind).options
    return {f"noise.{key}": usual[key] for key in offered if key in usual}


def model_choices(draft: Config, summary: DataSummary) -> Settings:
    name = draft.model.name
    # timm names weights by a tag after a dot.
    chosen: Settings = {"model.pretrained": "." in name and not is_plugin(name)}
    if name == "resnet18":
        chosen["model.stem"] = "imagenet"
    if name == "preact_resnet18":
        chosen["model.final_norm"] = False
    return chosen | {"data.mean": summary.mean, "data.std": summary.std}


def flips_resolved(config: Config, entries: list[Entry]) -> list[Entry]:
    """`auto_flip` as a flip or as nothing."""
    flip = ["flip"] * config.data.mirror
    return [part for entry in entries for part in (flip if entry == AUTO_FLIP else [entry])]


def problem_of(draft: Config, summary: DataSummary) -> Problem:
    data, preset = draft.data, preset_of(draft.data.name)
    return Problem(
        data=data.name,
        classes=summary.classes,
        samples=min(summary.samples, data.subset or summary.samples),
        channels=len(summary.mean or range(3)),
        size=data.size,
        standard_data=preset.summary is not None and data.imbalance == 1,
        noise=draft.noise.kind,
        noise_rate=draft.noise.rate,
        network=draft.model.name,
        pretrained=draft.model.pretrained,
        epochs=draft.trainer.max_epochs,
        augment=flips_resolved(draft, draft.augment),
        crop_and_flip=["crop", "flip"] if data.mirror else ["crop"],
    )


def schedule_choices(draft: Config) -> Settings:
    optimizer = draft.optimizer
    if optimizer.schedule in ("step", "linear") and optimizer.drop_epoch is None:
        return {"optimizer.drop_epoch": math.ceil(draft.trainer.max_epochs / 2)}
    return {}


def with_mixer(entries: list[Entry], method: Any) -> list[Entry]:
    missing = method.required_mixer and not any(name_of(entry) in MIXERS for entry in entries)
    return [*entries, method.required_mixer] if missing else entries
