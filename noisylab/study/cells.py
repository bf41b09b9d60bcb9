"""A study file as the list of runs that it stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from noisylab.config.loading import Settings, extended, locate, merged, read_yaml
from noisylab.config.resolving import digest, resolve, unseeded
from noisylab.config.schema import METHOD_SECTIONS, Config
from noisylab.errors import UserError, did_you_mean
from noisylab.folder import RunFolder

KEYS = ("extends", "base", "rows", "columns", "seeds")


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    settings: Settings
    config: Config

    def __str__(self) -> str:
        return f"{self.row} | {self.column} | seed {self.config.seed}"

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.settings["output_dir"]))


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


def applicable(overrides: Settings, cell: Settings) -> Settings:
    """The overrides without the settings of methods other than this cell's."""
    chosen, method = overrides.get("method"), merged(cell, overrides).get("method", {})
    if not isinstance(chosen, dict):
        return overrides
    own = METHOD_SECTIONS.get(str(method.get("name")), METHOD_SECTIONS["standard"]).model_fields
    others = {key for kind in METHOD_SECTIONS.values() for key in kind.model_fields} - own.keys()
    return overrides | {
        "method": {key: value for key, value in chosen.items() if key not in others}
    }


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
    changes = unseeded(overrides)
    usual = f"runs/{file.stem}-{digest(changes)}" if changes else f"runs/{file.stem}"
    folder = Path(
        overrides.get("output_dir") or study["base"].get("output_dir") or usual
    ).expanduser()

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
            "study": {"name": file.stem, "row": row, "column": column, "position": position},
        }
        # Each seed draws its own labels, and every row meets the same ones.
        own = merged(
            {"noise": {"seed": seed}}, study["base"], study["rows"][row], study["columns"][column]
        )
        try:
            settings = merged(own, applicable(overrides, own), place)
            cells.append(Cell(row, column, settings, resolve(settings)))
        except UserError as error:
            raise UserError(f"In the cell {row} | {column}: {error}") from error
    return folder, cells
