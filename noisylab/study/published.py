"""The study's published figures, and the config that each one stands for."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

from noisylab.config.loading import SHIPPED, Settings
from noisylab.config.resolving import unseeded
from noisylab.config.schema import parts
from noisylab.study.cells import expand

CREDIT = (
    'Published figures: Pereira, Carneiro and Cordeiro (2022), "A Study on the Impact of Data '
    'Augmentation for Training Convolutional Neural Networks in the Presence of Noisy Labels".'
)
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


@cache
def published(data: str) -> dict[tuple[object, ...], Published]:
    """The published cells on one data set, by identity."""
    rows = [row for row in figures() if row["dataset"] == data]
    by_name = {(row["row"], row["noise"], float(row["rate"] or 0)): row for row in rows}
    cells = {}
    for study in {STUDIES[row["table"]] for row in rows}:
        for cell in expand(SHIPPED / "studies" / f"{study}.yaml", {})[1]:
            config, recipe = cell.config, unseeded(cell.config.settings())
            if config.data.name != data or config.study is None:
                continue
            row = by_name[
                cell.row, config.noise.kind.replace("none", "real"), config.noise.rate or 0
            ]
            last = float(row["last"]) if row["last"] and "misprint" not in row["note"] else None
            note = row["note"] and f"published as {row['best']} / {row['last']}; {row['note']}"
            place = study, cell.row, cell.column, config.study.position
            cells[identity(recipe)] = Published(*place, float(row["best"]), last, note, recipe)
    return cells
