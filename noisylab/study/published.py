"""The study's published figures, and the config that each one stands for."""

import csv
import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from noisylab.config.loading import SHIPPED, Settings
from noisylab.config.presets import flips_resolved
from noisylab.config.recipe import recipe, unseeded
from noisylab.config.schema import Config, parts
from noisylab.study.cells import Cell, expand

CREDIT = (
    'Published figures: Pereira, Carneiro and Cordeiro (2022), "A Study on the Impact of Data '
    'Augmentation for Training Convolutional Neural Networks in the Presence of Noisy Labels".'
)
RECIPES = Path(__file__).with_name("recipes.json")
BIBTEX = """@inproceedings{pereira2022study,
  title = {A Study on the Impact of Data Augmentation for Training Convolutional Neural Networks in
           the Presence of Noisy Labels},
  author = {Pereira, Emeson and Carneiro, Gustavo and Cordeiro, Filipe R.},
  booktitle = {SIBGRAPI},
  year = {2022}
}"""
STUDIES = {"II": "table2", "III": "table3", "IV": "table4"}


class Published(NamedTuple):
    study: str
    row: str
    column: str
    position: tuple[int, int]
    best: float
    last: float | None  # None where it is not given, or is a misprint
    note: str
    recipe: Settings


def identity(recipe: Settings) -> tuple[object, ...]:
    """What a published cell is named by. Runs that share it may still differ in other settings."""
    augmentations = frozenset(parts(entry)[0] for entry in recipe["augment"])
    return *(
        recipe[key] for key in ("data.name", "noise.kind", "noise.rate", "method.name")
    ), augmentations


def figures() -> list[dict[str, str]]:
    lines = Path(__file__).with_name("published.csv").read_text("utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def setting_of(config: Config) -> str:
    return f"{config.data.name} {config.noise.kind} {config.noise.rate} {config.method.name}"


def study_cells(names: Iterable[str]) -> Iterator[tuple[str, Cell]]:
    for name in names:
        yield from ((name, cell) for cell in expand(SHIPPED / "studies" / f"{name}.yaml", {})[1])


def resolved_recipes() -> dict[str, Settings]:
    """What recipes.json holds, so that a report need import no method: all but `augment`."""
    return {
        setting_of(cell.draft): unseeded(recipe(cell.config.settings())) | {"augment": None}
        for _, cell in study_cells(STUDIES.values())
    }


@cache
def published(data: str) -> dict[tuple[object, ...], Published]:
    """The published cells on one data set, by identity."""
    if not (rows := [row for row in figures() if row["dataset"] == data]):
        return {}
    by_name = {(row["row"], row["noise"], float(row["rate"] or 0)): row for row in rows}
    recipes, cells = json.loads(RECIPES.read_bytes()), {}
    for study, cell in study_cells({STUDIES[row["table"]] for row in rows}):
        draft = cell.draft
        if draft.data.name != data or draft.study is None:
            continue
        settings = recipes[setting_of(draft)] | {"augment": flips_resolved(draft, draft.augment)}
        row = by_name[cell.row, draft.noise.kind.replace("none", "real"), draft.noise.rate or 0]
        last = float(row["last"]) if row["last"] and "misprint" not in row["note"] else None
        note = row["note"] and f"published as {row['best']} / {row['last']}; {row['note']}"
        place = study, cell.row, cell.column, draft.study.position
        cells[identity(settings)] = Published(*place, float(row["best"]), last, note, settings)
    return cells


if __name__ == "__main__":
    lines = (f"{json.dumps(key)}: {json.dumps(keys)}" for key, keys in resolved_recipes().items())
    RECIPES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
