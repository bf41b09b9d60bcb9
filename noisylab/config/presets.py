"""The settings that go with a data set, a kind of noise and a method, unless the user sets them.

Those for the study's data are the published ones; docs/study.md lists the choices among them.
"""

import math
from pathlib import Path
from typing import NamedTuple

from augment.registry import MIXERS
from datamodules.registry import NOISES
from noisylab.config.loading import Settings
from noisylab.config.schema import Config, parts


class Facts(NamedTuple):
    """What presets need to know of the data."""

    classes: int
    samples: int
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


KNOWN = {
    "digits": Facts(10, 1347, (0.305,), (0.376,)),
    "mnist": Facts(10, 60_000, (0.1307,), (0.3081,)),
    # DivideMix's deviations, kept although they are not the data's.
    "cifar10": Facts(10, 50_000, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    "cifar100": Facts(100, 50_000, (0.507, 0.487, 0.441), (0.267, 0.256, 0.276)),
    "clothing1m": Facts(14, 1_000_000, (0.6959, 0.6537, 0.6371), (0.3113, 0.3192, 0.3214)),
}
UNSEEN = Facts(2, 10_000)  # stands in for a user's data until it is loaded
NUMERALS = ("digits", "mnist")  # on black, and never mirrored

DATA: dict[str, Settings] = {
    "digits": {"model.name": "small_cnn", "trainer.max_epochs": 40},
    "clothing1m": {
        "model.name": "resnet50.tv_in1k",
        "data.size": 224,
        "data.batch_size": 32,
        "optimizer.lr": 0.002,
        "optimizer.weight_decay": 1e-4,
        "trainer.max_epochs": 80,
    },
    "arrays": {"trainer.max_epochs": 100},
    "folder": {"model.name": "resnet18.a1_in1k", "data.size": 224, "trainer.max_epochs": 30},
}
METHOD: dict[str, Settings] = {
    "dividemix": {"model.name": "preact_resnet18", "trainer.max_epochs": 300},
    "sieve": {"model.name": "preact_resnet18", "trainer.max_epochs": 300},
}
DATA_AND_METHOD: dict[tuple[str, str], Settings] = {
    ("mnist", "standard"): {"optimizer.lr": 0.001, "trainer.max_epochs": 100},
    ("clothing1m", "standard"): {"method.epoch_samples": 64_000},
    ("clothing1m", "dividemix"): {
        "method.alpha": 0.5,
        "method.train_unlabelled": False,
        "method.epoch_samples": 64_000,
        "method.scored_samples": 32_000,
    },
    # Its epochs cover all million images.
    ("clothing1m", "sieve"): {"trainer.max_epochs": 10},
}
LAMBDA_U = {
    "cifar10": {"symmetric": {0.2: 0, 0.5: 25, 0.8: 25, 0.9: 50}, "asymmetric": {0.4: 0}},
    # DivideMix never ran the asymmetric task; 150 is Contrast-to-Divide's value.
    "cifar100": {"symmetric": {0.2: 25, 0.5: 150, 0.8: 150, 0.9: 150}, "asymmetric": {0.4: 150}},
}


def recipe_choices(draft: Config, facts: Facts) -> Settings:
    data, method, noise = draft.data.name, draft.method.name, draft.noise
    has_true_labels = data in KNOWN and data != "clothing1m"
    kind = "symmetric" if has_true_labels or noise.rate else "none"
    chosen = METHOD.get(method, {}) | DATA.get(data, {}) | DATA_AND_METHOD.get((data, method), {})
    return {"noise.kind": kind} | chosen


def model_choices(draft: Config, facts: Facts) -> Settings:
    # timm names weights by a tag after a dot.
    chosen: Settings = {"model.pretrained": "." in draft.model.name}
    if draft.model.name == "resnet18":
        chosen["model.stem"] = "imagenet"
    if draft.model.name == "preact_resnet18":
        chosen["model.final_norm"] = draft.method.name == "sieve"
    return chosen | {"data.mean": facts.mean, "data.std": facts.std}


def noise_choices(draft: Config, facts: Facts) -> Settings:
    kind, data = draft.noise.kind, draft.data.name
    usual: Settings = {
        "rate": 0.5 if kind == "symmetric" else None if draft.noise.matrix else 0.4,
        "include_true_class": True,
    }
    if kind == "human":
        usual["path"] = str(Path(draft.data.root, f"CIFAR-{data.removeprefix('cifar')}_human.pt"))
        usual["variant"] = "worse_label" if data == "cifar10" else "noisy_label"
    return {f"noise.{key}": usual[key] for key in NOISES[kind].options if key in usual}


def robust_choices(draft: Config) -> Settings:
    augment: list = ["crop"] if draft.data.name in NUMERALS else ["crop", "flip"]
    if draft.method.name == "sieve":
        augment += ["autoaugment", "cutmix"]
    if "augment" in draft.model_fields_set:
        augment = draft.augment
    weak = [entry for entry in augment if parts(entry)[0] in ("crop", "flip")]
    return {"augment": augment, "method.warmup_augment": weak}


def dividemix_choices(draft: Config, facts: Facts) -> Settings:
    kind, rate = draft.noise.kind.partition("_")[0], draft.noise.rate or 0
    listed = LAMBDA_U.get(draft.data.name, {}).get(kind)
    # Rounded, so that a tie between two listed rates always goes to the lower.
    nearest = min(listed or (0.2, 0.5, 0.8, 0.9), key=lambda r: round(abs(r - rate), 6))
    extreme = kind == "symmetric" and nearest == 0.9
    published = {"cifar10": 10, "cifar100": 30, "clothing1m": 1}
    return robust_choices(draft) | {
        "method.warmup_epochs": published.get(
            draft.data.name, max(1, draft.trainer.max_epochs // 10)
        ),
        "method.lambda_u": listed[nearest] if listed else 0 if facts.classes <= 20 else 25,
        "method.threshold": 0.6 if extreme else 0.5,
        "method.loss_history": 5 if extreme else 1,
        "method.confidence_penalty": kind != "symmetric",
        # A user's classes are seldom equal, and a uniform prior would force them to be.
        "method.prior": "uniform" if draft.data.name in KNOWN else "labels",
    }


def sieve_choices(draft: Config, facts: Facts) -> Settings:
    """These depend on the size of the data and of the run, never on the noise."""
    samples = min(facts.samples, draft.data.subset or facts.samples)
    largest = 256 if (draft.data.size or 0) <= 64 else 64
    batch = min(largest, max(32, 2 ** int(math.log2(max(1, samples / 100)))))
    return robust_choices(draft) | {
        "data.batch_size": batch,
        "optimizer.lr": round(
            (0.02 if draft.model.pretrained else 0.1) * math.sqrt(batch / 256), 4
        ),
        "optimizer.weight_decay": 7e-4,
        "optimizer.nesterov": True,
        "optimizer.schedule": "cosine",
        "method.warmup_epochs": min(12, math.ceil(draft.trainer.max_epochs / 5)),
    }


def method_choices(draft: Config, facts: Facts) -> Settings:
    choose = {"dividemix": dividemix_choices, "sieve": sieve_choices}.get(draft.method.name)
    return choose(draft, facts) if choose else {}


def schedule_choices(draft: Config, facts: Facts) -> Settings:
    midpoint = math.ceil(draft.trainer.max_epochs / 2)
    return {"optimizer.drop_epoch": midpoint} if draft.optimizer.schedule == "step" else {}


# Each stage sees what the user and the stages before it chose.
STAGES = (recipe_choices, noise_choices, model_choices, method_choices, schedule_choices)


def with_mixer(config: Config) -> Config:
    """MixMatch always mixes: with Mixup, unless the list names another way."""
    if config.method.name == "dividemix" and not any(parts(e)[0] in MIXERS for e in config.augment):
        config.augment.append("mixup")
    return config
