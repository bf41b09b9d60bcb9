"""Reading config files and `key=value` overrides into plain settings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from datamodules.text import read_text
from noisylab.config.yaml_text import from_yaml, is_text_key
from noisylab.errors import UserError
from noisylab.migrations.configs import upgraded_config_file

Settings = dict[str, Any]
PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package; a checkout, beside it.
SHIPPED = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
PATH_KEYS = (("data", "root"), ("noise", "path"), ("model", "weights"))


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
        content = from_yaml(read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        hint = "\nPut a Windows path in single quotes, or in none." * ("escape" in str(error))
        hint += "\nIndent with spaces, not tabs." * ("\\t" in str(error))
        raise UserError(f"{path} is not a valid YAML config: {error}{hint}") from error
    if not (content and isinstance(content, dict)):
        raise UserError(f"{path} must hold keys and values.")
    return content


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


def with_paths(settings: Settings, change: Callable[[Path], Path]) -> Settings:
    """The settings with `change` applied to each file path that they hold."""
    for section, key in PATH_KEYS:
        text = settings[section].get(key) if isinstance(settings.get(section), dict) else None
        if isinstance(text, str) and (changed := change(path := Path(text).expanduser())) != path:
            settings = merged(settings, {section: {key: str(changed)}})
    return settings


def found_from(folders: Sequence[Path], settings: Settings) -> Settings:
    """A relative path that leads nowhere from here starts from one of `folders` instead."""
    return with_paths(
        settings,
        lambda path: next(
            (start / path for start in (Path(), *folders) if (start / path).exists()), path
        ),
    )


def read_config(path: Path, beside: Path = Path(), chain: tuple[Path, ...] = ()) -> Settings:
    file = locate(path, beside)
    if file.resolve() in chain:
        raise UserError(f"{file} extends itself.")
    settings = merged({"name": file.stem}, upgraded_config_file(nested(read_yaml(file))))
    return extended(found_from([file.parent], settings), file.parent, (*chain, file.resolve()))


def extended(settings: Settings, beside: Path, chain: tuple[Path, ...] = ()) -> Settings:
    """`settings` on top of the config that their `extends` names, if any."""
    sections = nested(settings)
    parent = sections.pop("extends", None)
    return merged(read_config(Path(str(parent)), beside, chain) if parent else {}, sections)


def parse_overrides(overrides: Iterable[str]) -> Settings:
    layers = []
    for override in overrides:
        key, equals, text = override.partition("=")
        if not key or not equals:
            raise UserError(f"{override!r} is not an override: write key=value, with no spaces.")
        try:
            # A path or a name is taken as typed, whatever YAML would make of its # or its colon.
            whole = is_text_key(key) and not key.endswith(("map", "tags")) and text != "null"
            value = text if whole else from_yaml(text, is_text_key(key))
        except yaml.YAMLError as error:
            raise UserError(
                f"The value in {override!r} cannot be read as YAML. Close every bracket, "
                "and put a space after each colon."
            ) from error
        layers.append(nested({key: value}))
    return merged(*layers)


def load(config: Path | str | None = None, overrides: Iterable[str] = ()) -> Settings:
    """What the user chose. `resolve` fills in the rest."""
    return merged(read_config(Path(config)) if config else {}, parse_overrides(overrides))
