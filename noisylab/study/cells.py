"""A study file as the list of runs that it stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import product
from pathlib import Path

from lightning_modules.registry import DEFAULT_METHOD
from noisylab.config.data_presets import preset_of
from noisylab.config.loading import SHIPPED, Settings, extended, locate, merged, read_yaml
from noisylab.config.recipe import digest, result_keys, unseeded
from noisylab.config.resolving import draft_of, method_class, resolve, validated
from noisylab.config.schema import Config
from noisylab.errors import UserError, did_you_mean
from noisylab.output.files import write_json
from noisylab.output.formats import FORMAT_VERSION, PLAN
from noisylab.plugins import is_plugin
from noisylab.run.code import code_fingerprints, edited_code
from noisylab.run.comparison import changed_settings, continued_config
from noisylab.run.folder import RunFolder
from noisylab.run.specification import Specification

KEYS = ("extends", "base", "rows", "columns", "seeds", "published")


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    settings: Settings
    draft: Config  # without the method's presets, which take seconds to import

    def __str__(self) -> str:
        return f"{self.row} | {self.column} | seed {self.draft.seed}"

    @cached_property
    def config(self) -> Config:
        return resolve(self.settings)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.settings["output_dir"]))


def is_done(cell: Cell) -> bool:
    """A worker deals with a folder whose settings or code differ, or that is damaged."""
    try:
        if not ((stored := Specification.read(cell.folder)) and stored.result()):
            return False
        if changed_settings(stored, cell.settings, lambda: None):
            return False
        return not edited_code(stored, code_fingerprints(continued_config(stored, cell.settings)))
    except UserError:
        return False


def reads_own_files(cell: Cell) -> bool:
    """These may have changed since the cell finished, which only its worker can tell."""
    draft = cell.draft
    is_users = preset_of(draft.data.name).summary is None or draft.noise.kind == "file"
    return is_users or bool(draft.model.weights) or is_plugin(draft.model.name)


def read_study(file: Path, chain: tuple[Path, ...] = ()) -> Settings:
    """The study with each config that it names read in."""
    if file.resolve() in chain:
        raise UserError(f"{file} extends itself.")
    study = read_yaml(file)
    for key in study.keys() - set(KEYS):
        raise UserError(f"{file}: unknown key {key}. {did_you_mean(key, KEYS)}")

    def layer(name: str, value: object) -> Settings:
        if not isinstance(value, str | dict | None):
            raise UserError(f"{file}: {name} must be a config's name, or keys and values.")
        return extended({"extends": value} if isinstance(value, str) else value or {}, file.parent)

    study["base"] = layer("base", study.get("base"))
    for axis in ("rows", "columns"):
        if not isinstance(study.setdefault(axis, {}), dict):
            raise UserError(f"{file}: {axis} must map names to settings.")
        study[axis] = {str(name): layer(name, value) for name, value in study[axis].items()}
    parent = study.pop("extends", None)
    inherited = (
        read_study(locate(Path(str(parent)), file.parent), (*chain, file.resolve()))
        if parent
        else {}
    )
    return merged(inherited, study)


def matching(names: Sequence[str], patterns: Sequence[str], axis: str) -> list[str]:
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        found = [n for n in names if n == pattern or fnmatchcase(n.casefold(), pattern.casefold())]
        if not found:
            raise UserError(f"No {axis} is like {pattern!r}. {did_you_mean(pattern, names)}")
        chosen.update(found)
    return [name for name in names if name in chosen]


def slug(name: str) -> str:
    """A safe folder name. The digest keeps apart names that differ only in what is dropped."""
    return f"{re.sub('[^a-z0-9]+', '-', name.lower())[:48].strip('-')}-{digest(name)[:4]}".lstrip(
        "-"
    )


def option_names(*layers: Settings) -> set[str]:
    name = merged(*layers).get("method", {}).get("name", DEFAULT_METHOD)
    return set(method_class(validated({"method": {"name": name}}).method.name).Options.model_fields)


def for_row(shared: Settings, study: Settings, row: str, overrides: Settings) -> Settings:
    """Settings that all rows share, without the options of methods other than this row's."""
    chosen = shared.get("method")
    if not isinstance(chosen, dict) or chosen.keys() <= {"name"}:
        return shared
    of_row = option_names(
        study["base"], study["rows"][row], {} if shared is study["base"] else shared, overrides
    )
    others = set().union(*(option_names(study["base"], other) for other in study["rows"].values()))
    return shared | {"method": {k: v for k, v in chosen.items() if k not in others - of_row}}


def write_plan(path: Path, folder: Path, cells: Sequence[Cell]) -> None:
    """Record every cell that was ever asked for, so that a report can show what is missing."""
    study, earlier = read_study(locate(path)), RunFolder(folder).versioned(PLAN) or {"cells": {}}
    rows, columns = list(study["rows"] or ["base"]), list(study["columns"] or ["all"])
    # A row or a column that has left the study file is no longer missing.
    asked = {
        name: cell
        for name, cell in earlier["cells"].items()
        if cell["study"]["row"] in rows and cell["study"]["column"] in columns
    }
    for cell in cells:
        name = cell.folder.path.relative_to(folder).as_posix()
        asked[name] = {"seed": cell.draft.seed, "study": cell.settings["study"]}
    plan = {"name": path.stem, "rows": rows, "columns": columns, "cells": asked}
    write_json(folder / PLAN, {"format_version": FORMAT_VERSION} | plan)


def check_augmentations(config: Config) -> None:
    from noisylab.run.augmentation import augmentation_callbacks

    augmentation_callbacks(config)


def expand(
    path: Path,
    overrides: Settings,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    seeds: Sequence[int] = (),
) -> tuple[Path, list[Cell]]:
    """The study's folder and its checked cells."""
    file = locate(path)
    study = read_study(file)
    study["rows"], study["columns"] = study["rows"] or {"base": {}}, study["columns"] or {"all": {}}
    row_names, column_names = list(study["rows"]), list(study["columns"])
    seeds = seeds or ([overrides["seed"]] if "seed" in overrides else study.get("seeds", [0]))
    if not (isinstance(seeds, list | tuple) and seeds and all(isinstance(s, int) for s in seeds)):
        raise UserError(f"{file}: seeds must be a list of whole numbers.")
    # A trial with other settings gets a folder of its own, so the real study never continues it.
    changes = unseeded(result_keys(overrides))
    usual = f"runs/{file.stem}-{digest(changes)}" if changes else f"runs/{file.stem}"
    folder = Path(
        overrides.get("output_dir") or study["base"].get("output_dir") or usual
    ).expanduser()

    # The tests check the built-in studies, so listing one need not import its methods.
    as_shipped = not changes and file.resolve().is_relative_to(SHIPPED.resolve())
    cells = []
    for seed, row, column in product(
        dict.fromkeys(seeds),
        matching(row_names, rows, "row"),
        matching(column_names, columns, "column"),
    ):
        position = [row_names.index(row), column_names.index(column)]
        place = {
            "name": file.stem,
            "seed": seed,
            "output_dir": str(folder / slug(row) / slug(column) / f"seed{seed}"),
            "study": {"name": file.stem, "row": row, "column": column, "position": position}
            | {"published": study.get("published", False), "overrides": changes},
        }
        # Each seed draws its own labels, and every row meets the same ones.
        try:
            base, across, chosen = (
                for_row(layer, study, row, overrides)
                for layer in (study["base"], study["columns"][column], overrides)
            )
            settings = merged(
                {"noise": {"seed": seed}}, base, study["rows"][row], across, chosen, place
            )
            cells.append(cell := Cell(row, column, settings, draft_of(settings)))
            if not as_shipped:
                check_augmentations(cell.config)
        except UserError as error:
            raise UserError(f"In the cell {row} | {column}: {error}") from error
    return folder, cells
