"""Reading config files and `key=value` overrides into plain settings."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from noisylab.errors import UserError

Settings = dict[str, Any]
PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package; a checkout, beside it.
SHIPPED = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
# Taken as typed: YAML would read the folder 007 as 7, and 1e3 as 1000.0.
TEXT_KEYS = {"name", "output_dir", "data.root", "noise.path"}
TEXT_KEYS |= {"wandb.project", "wandb.entity", "wandb.group", "wandb.name"}


def locate(path: Path, beside: Path = Path()) -> Path:
    """The file itself, or else the shipped config of that name."""
    shipped = SHIPPED.joinpath(*path.parts[path.parts[:1] == ("configs",) :])
    for candidate in (beside / path, shipped):
        if candidate.is_file():
            return candidate
    names = ", ".join(sorted(file.name for file in SHIPPED.glob("*.yaml")))
    raise UserError(f"The config {beside / path} does not exist. These are built in: {names}.")


def read_yaml(path: Path) -> Settings:
    try:
        content = OmegaConf.to_container(OmegaConf.create(path.read_text("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise UserError(f"{path} is not a valid YAML config: {error}") from error
    if not (content and isinstance(content, dict)):
        raise UserError(f"{path} must hold keys and values.")
    return {str(key): value for key, value in content.items()}


def nested(settings: Mapping[str, Any]) -> Settings:
    """The same settings with dotted keys, such as `noise.rate`, made into sections."""
    result: Settings = {}
    for key, value in settings.items():
        for part in reversed(str(key).split(".")):
            value = {part: value}
        result = merged(result, value)
    return result


def merged(*layers: Mapping[str, Any]) -> Settings:
    """Later layers win; sections merge and lists are replaced."""
    result: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


def flattened(settings: Mapping[str, Any]) -> Settings:
    """One level of sections as dotted keys."""
    flat: Settings = {}
    for key, value in settings.items():
        section = isinstance(value, dict)
        flat |= (
            {f"{key}.{name}": inner for name, inner in value.items()} if section else {key: value}
        )
    return flat


def read_config(path: Path, beside: Path = Path(), chain: tuple[Path, ...] = ()) -> Settings:
    file = locate(path, beside)
    if file.resolve() in chain:
        raise UserError(f"{file} extends itself.")
    own = merged({"name": file.stem}, read_yaml(file))
    return extended(own, file.parent, (*chain, file.resolve()))


def extended(settings: Settings, beside: Path, chain: tuple[Path, ...] = ()) -> Settings:
    """`settings` on top of the config that their `extends` names, if any."""
    own = nested(settings)
    parent = own.pop("extends", None)
    return merged(read_config(Path(str(parent)), beside, chain) if parent else {}, own)


def parse_overrides(overrides: Iterable[str]) -> Settings:
    layers = []
    for override in overrides:
        key, equals, text = override.partition("=")
        if not key or not equals:
            raise UserError(f"{override!r} is not an override: write key=value, with no spaces.")
        try:
            parsed: Any = {"value": text}
            if key not in TEXT_KEYS or text == "null":
                parsed = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
        except (yaml.YAMLError, OmegaConfBaseException) as error:
            raise UserError(
                f"The value in {override!r} cannot be read as YAML. Close every bracket, "
                "and put a space after each colon."
            ) from error
        layers.append(nested({key: parsed["value"]}))
    return merged(*layers)


def load(config: Path | str | None = None, overrides: Iterable[str] = ()) -> Settings:
    """What the user chose. `resolve` fills in the rest."""
    return merged(read_config(Path(config)) if config else {}, parse_overrides(overrides))


def to_yaml(settings: Mapping[str, Any]) -> str:
    return OmegaConf.to_yaml(dict(settings))
