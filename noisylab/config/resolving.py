"""Settings and presets together as a complete, checked config."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from augment.registry import TRANSFORMS
from lightning_modules.options import Because
from lightning_modules.registry import METHODS
from noisylab import plugins
from noisylab.config import presets
from noisylab.config.checks import (
    NETWORK_KEYS,
    SCHEDULE_KEYS,
    check_augment,
    check_data,
    check_model,
    check_noise,
    check_optimizer,
)
from noisylab.config.data_presets import NOT_YET_LOADED, DataSummary, preset_of
from noisylab.config.frozen import frozen_presets
from noisylab.config.loading import Settings, flattened, merged, nested
from noisylab.config.schema import Config, Method, check_entries, noise_kind
from noisylab.errors import UserError, did_you_mean
from noisylab.migrations.configs import REMOVED_KEYS

# A method's presets may choose the network, the image size and the length, and depend on them in
# turn. They settle within this many rounds.
PRESET_ROUNDS = 3


def with_common_presets(settings: Settings) -> tuple[Config, Settings]:
    """The config before its method has a say, and the presets so far. This imports no method."""
    common = nested(presets.data_choices(validated(settings)))
    common = merged(common, nested(presets.noise_choices(validated(merged(common, settings)))))
    draft = validated(merged(common, settings))
    draft._chosen = settings
    return draft, common


def draft_of(settings: Settings) -> Config:
    draft, _ = with_common_presets(settings)
    check_noise(draft)
    check_data(draft)
    return draft


def resolve(settings: Settings, summary: DataSummary | None = None) -> Config:
    """`summary` describes loaded data; without it, presets that need one are provisional."""
    draft_of(settings)  # Most mistakes are found here, before a method takes seconds to import.
    config = with_presets(settings, summary)
    method = method_class(config.method.name)
    check_noise(config)
    check_model(config, method)
    check_augment(config, method)
    check_optimizer(config)
    return config


def with_presets(settings: Settings, summary: DataSummary | None = None) -> Config:
    """Every key with its value, but with no check that each one has an effect."""
    draft, common = with_common_presets(settings)
    known = summary or preset_of(draft.data.name).summary
    summary = known or NOT_YET_LOADED
    method = method_class(draft.method.name)
    by_method: Settings = {}
    for _ in range(PRESET_ROUNDS):
        by_model = nested(presets.model_choices(draft, summary))
        draft = validated(merged(common, by_method, {"model": by_model["model"]}, settings))
        problem = presets.problem_of(draft, summary)
        offered = {"model.frozen": method.frozen} | method.presets(problem)
        values = {k: v.value if isinstance(v, Because) else v for k, v in offered.items()}
        if flattened(settings).get("model.frozen", values["model.frozen"]):
            values = frozen_presets(problem, values, "data.size" in flattened(settings))
        if by_method == (by_method := nested(values)):
            break
        draft = validated(merged(common, by_method, settings))
    chosen = merged(common, by_model, without_other_schedules(by_method, settings))
    chosen = merged(chosen, nested(presets.schedule_choices(validated(merged(chosen, settings)))))
    config = validated(merged(chosen, settings))
    reasons = {key: preset.reason for key, preset in offered.items() if isinstance(preset, Because)}
    config._chosen, config._summary = settings, known
    config._reasons = {key: why for key, why in reasons.items() if key not in flattened(settings)}
    if config.noise.kind == "none" and config.noise.rate == 0:
        config.noise.rate = None
    config.method = with_options(config, method)
    config.augment = presets.with_mixer(presets.flips_resolved(config, config.augment), method)
    return config


def without_other_schedules(chosen: Settings, settings: Settings) -> Settings:
    """A user who picks another schedule or optimiser does not inherit the preset's details."""
    optimizer, wanted = dict(chosen.get("optimizer", {})), settings.get("optimizer", {})
    if wanted.get("schedule", optimizer.get("schedule")) != optimizer.get("schedule"):
        schedule = wanted["schedule"]
        optimizer = {
            k: v for k, v in optimizer.items() if schedule in SCHEDULE_KEYS.get(k, [schedule])
        }
    if wanted.get("name", "sgd") != "sgd" or wanted.get("momentum") == 0:
        optimizer.pop("nesterov", None)
    return chosen | {"optimizer": optimizer}


def method_class(name: str) -> Any:
    from lightning_modules import method

    kind = plugins.load(name, METHODS)
    if not (isinstance(kind, type) and issubclass(kind, method.Method)):
        raise UserError(
            f"method.name: {name} is not a subclass of lightning_modules.method.Method."
        )
    return kind


def with_options(config: Config, method: Any) -> Method:
    """The method's section with every option checked and present."""
    name, fields = config.method.name, method.Options.model_fields
    for key in config.method.options.keys() - fields.keys():
        hint = did_you_mean(key, fields) if fields else "It has none."
        raise UserError(f"method.{key} is not a setting of the {name} method. {hint}")
    try:
        options = method.Options(**config.method.options).model_dump(mode="json")
    except ValidationError as error:
        raise explained(error, ["method"], ()) from error
    for key, entries in options.items():
        if key.endswith("_augment") and entries is not None:
            try:
                options[key] = presets.flips_resolved(config, check_entries(entries, TRANSFORMS))
            except ValueError as error:
                raise UserError(f"method.{key}: {error}") from error
    return Method(name=name, **options)


def validated(settings: Settings) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise explained(error, [], applicable_keys(error, settings)) from error


def applicable_keys(error: ValidationError, settings: Settings) -> list[str]:
    """The keys worth suggesting: none of another method, network or kind of noise."""
    if all(problem["type"] != "extra_forbidden" for problem in error.errors()):
        return []
    flat, usual = flattened(settings), flattened(Config().settings())
    kind = str(flat.get("noise.kind", usual["noise.kind"]))
    if "noise.kind" in flat:
        options = ("kind", "seed", *noise_kind(kind).options)
        usual = {k: v for k, v in usual.items() if k[:6] != "noise." or k[6:] in options}
    for key, network in NETWORK_KEYS.items():
        if flat.get("model.name", network) != network:
            del usual[f"model.{key}"]
    fields = {}
    # A method takes seconds to import, so only one that the user named is asked for its options.
    if "method.name" in flat:
        with suppress(UserError, ValueError):
            fields = method_class(str(flat["method.name"])).Options.model_fields
    return [*usual, *Config.model_fields, *(f"method.{key}" for key in fields)]


def explained(error: ValidationError, section: list[str], keys: Collection[str]) -> UserError:
    """One sentence for each key at fault."""
    sentences: dict[str, str] = {}
    for problem in error.errors():
        path = [*section, *map(str, problem["loc"])]
        key = ".".join(path[:2])
        if key in REMOVED_KEYS:
            sentence = REMOVED_KEYS[key]
        elif problem["type"] == "extra_forbidden":
            elsewhere = [other for other in keys if other.endswith(f".{path[-1]}")]
            hint = f"Did you mean {elsewhere[0]}?" if elsewhere else did_you_mean(key, keys)
            sentence = f"Unknown key {key}. {hint}"
        elif problem["type"] == "value_error":
            sentence = f"{key}: {problem['ctx']['error']}"
        elif problem["type"] == "model_type":
            sentence = f"{key} is a section: write {key}.KEY=VALUE instead."
        elif problem["type"] == "missing":
            sentence = f"{key} needs a value."
        else:
            sentence = (
                f"{key}: {problem['msg'].replace('Input', 'it', 1)}, not {problem['input']!r}."
            )
        sentences.setdefault(key, sentence)
    return UserError("\n".join(sentences.values()))
