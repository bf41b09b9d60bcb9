"""Run folders as tables. Only repeats of one experiment are averaged; departures are marked."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple

from noisylab.config.data_presets import preset_of
from noisylab.config.loading import Settings
from noisylab.config.recipe import differences, digest, recipe, unseeded
from noisylab.config.schema import parts
from noisylab.errors import UserError
from noisylab.output.formats import IDENTITY, RESULT
from noisylab.run.folder import RunFolder
from noisylab.study.published import Published, identity, published

log = logging.getLogger(__name__)
TITLES = {"table2": "Table II", "table3": "Table III", "table4": "Table IV"}
WIDEST = 4  # columns in one printed table


class Place(NamedTuple):
    study: str
    row: str
    column: str
    position: tuple[int, int] = (0, 0)


@dataclass
class Run:
    settings: Settings
    identity: dict[str, Any]
    result: dict[str, Any] | None  # None while it is unfinished
    curve: list[float]

    @cached_property
    def recipe(self) -> Settings:
        return unseeded(recipe(self.settings))

    @cached_property
    def published(self) -> Published | None:
        return published(self.recipe["data.name"]).get(identity(self.recipe))

    @property
    def data(self) -> str:
        """Identifies the images, and the labels too where no seed explains them."""
        own_labels = self.recipe["noise.kind"] == "file"
        return digest(
            [self.identity["data_fingerprint"], own_labels and self.identity["labels_fingerprint"]]
        )

    @property
    def place(self) -> Place:
        if study := self.settings.get("study"):
            return Place(study["name"], study["row"], study["column"], tuple(study["position"]))
        if self.published:
            return Place(*self.published[:4])
        recipe = self.recipe
        augment = " + ".join(parts(entry)[0] for entry in recipe["augment"]) or "no augmentation"
        rate = "" if recipe["noise.rate"] is None else f" {recipe['noise.rate']:.0%}"
        column = f"{recipe['data.name']} {recipe['noise.kind']}{rate}"
        return Place("Other runs", f"{recipe['method.name']}: {augment}", column)

    @property
    def best(self) -> float:
        # Clothing1M's published figure is that of the weights chosen on validation data.
        chosen = self.result and preset_of(self.recipe["data.name"]).reports_selected
        return self.result["selected_acc"] if self.result and chosen else max(self.curve)


class Score(NamedTuple):
    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: list[float]) -> "Score":
        return cls(mean(values), stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}")


@dataclass
class Entry:
    """The seeds of one experiment."""

    runs: list[Run]
    marks: list[str] = field(default_factory=list)
    top: tuple[bool, bool] = (False, False)  # whether its Best and its Last lead the column

    def __post_init__(self) -> None:
        self.first, self.published = self.runs[0], self.runs[0].published
        self.best = Score.of([run.best for run in self.runs])
        self.last = Score.of([run.curve[-1] for run in self.runs])
        self.curve = [
            mean(values) for values in zip(*(run.curve for run in self.runs), strict=False)
        ]

    @property
    def notes(self) -> list[str]:
        return self.marks + (
            [self.published.note] if self.published and self.published.note else []
        )

    @property
    def gaps(self) -> tuple[float | None, float | None]:
        """Best and Last, less the published ones."""
        if self.published is None or self.first.result is None:
            return None, None
        last = None if self.published.last is None else self.last.mean - self.published.last
        return self.best.mean - self.published.best, last

    def hours(self, accelerator: str) -> float:
        results = [run.result for run in self.runs if run.result]
        used = [
            r for r in results if (r["hardware"]["accelerator"] == "cpu") == (accelerator == "cpu")
        ]
        return sum(sum(r["epoch_seconds"]) * r["hardware"]["processes"] for r in used) / 3600


@dataclass
class Table:
    title: str
    columns: list[str]
    lines: list[tuple[str, tuple[Entry | None, ...]]]

    def entries(self) -> Iterator[tuple[str, str, Entry]]:
        for row, line in self.lines:
            yield from (
                (row, c, entry) for c, entry in zip(self.columns, line, strict=True) if entry
            )

    @cached_property
    def footnotes(self) -> dict[str, int]:
        notes = dict.fromkeys(note for _, _, entry in self.entries() for note in entry.notes)
        return {note: number for number, note in enumerate(notes, 1)}


def find_runs(root: Path) -> Iterator[Run]:
    for directory, children, files in os.walk(root):
        children[:] = sorted(set(children) - {"wandb", "checkpoints"})
        if IDENTITY not in files:
            continue
        folder = RunFolder(Path(directory))
        try:
            settings, known, curve = (
                folder.settings(),
                folder.versioned(IDENTITY),
                folder.accuracies(),
            )
            if not (settings and known and curve):
                raise UserError("it has no accuracy yet.")
            result = folder.versioned(RESULT)
            finished = result and result["epochs"] == settings["trainer"]["max_epochs"] == len(
                curve
            )
            yield Run(settings, known, result if finished else None, curve)
        except (UserError, KeyError) as error:
            log.warning("Leaving out %s: %s", directory, error)


def marks_of(entry: Entry, usual: Run) -> list[str]:
    """How an entry departs from its published cell, or else from the usual run of its place."""
    run, marks = entry.first, []
    changed = differences(run.published.recipe if run.published else usual.recipe, run.recipe)
    full, epochs = changed.get("trainer.max_epochs", (0, 0))
    if epochs < full:
        marks.append(f"shortened to {epochs} of {full} epochs")
        del changed["trainer.max_epochs"]
        if run.recipe["optimizer.drop_epoch"] == math.ceil(epochs / 2):
            changed.pop("optimizer.drop_epoch", None)
    if changed:
        marks.append(
            "other settings: " + ", ".join(f"{k}={new}" for k, (_, new) in changed.items())
        )
    if run.result is None:
        marks.append(f"unfinished: {len(run.curve)} of {run.recipe['trainer.max_epochs']} epochs")
    elif run.published and "local copy" in run.result["data_origin"]:
        marks.append("other data: a local copy, which may differ from the original")
    elif run.result["accuracy_against"] != "test labels":
        marks.append(f"accuracy against {run.result['accuracy_against']}")
    if run.data != usual.data:
        marks.append(f"other data: {run.data}")
    return marks


def entries_of(runs: list[Run]) -> list[Entry]:
    repeats: dict[str, dict[object, Run]] = defaultdict(dict)
    for run in runs:
        experiment = digest([run.recipe, run.data, None if run.result else run.identity["id"]])
        # A copied folder is not another seed.
        repeats[experiment].setdefault((run.settings["seed"], run.settings["noise"]["seed"]), run)
    entries = [Entry(list(seeds.values())) for seeds in repeats.values()]
    usual = max(
        entries,
        key=lambda e: (bool(e.first.result), e.first.recipe["trainer.max_epochs"], len(e.runs)),
    )
    for entry in entries:
        entry.marks = marks_of(entry, usual.first)
    return sorted(entries, key=lambda entry: (entry.first.result is None, len(entry.marks)))


def mark_leaders(entries: list[Entry]) -> None:
    """Finished entries compete, and only those with the fewest marks."""
    finished = [entry for entry in entries if entry.first.result]
    fewest = min((len(entry.marks) for entry in finished), default=0)
    rivals = [entry for entry in finished if len(entry.marks) == fewest]
    if len(rivals) > 1:
        best, last = max(e.best.mean for e in rivals), max(e.last.mean for e in rivals)
        for entry in rivals:
            entry.top = entry.best.mean == best, entry.last.mean == last


def build_tables(root: Path) -> list[Table]:
    studies: dict[str, dict[tuple[str, str], list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in find_runs(root):
        studies[run.place.study][run.place[1:3]].append(run)
    tables = []
    for study, places in sorted(studies.items()):
        order = sorted((runs[0].place for runs in places.values()), key=lambda p: (p.position, p))
        rows = dict.fromkeys(place.row for place in order)
        columns = list(
            dict.fromkeys(p.column for p in sorted(order, key=lambda p: (p.position[1], p.column)))
        )
        cells = {place: entries_of(runs) for place, runs in places.items()}
        for column in columns:
            mark_leaders([entry for row in rows for entry in cells.get((row, column), ())])
        for start in range(0, len(columns), WIDEST):
            shown = columns[start : start + WIDEST]
            lines = [
                (row, line)
                for row in rows
                for line in zip_longest(*(cells.get((row, column), ()) for column in shown))
            ]
            tables.append(
                Table(TITLES.get(study, study) + " (continued)" * bool(start), shown, lines)
            )
    return tables
