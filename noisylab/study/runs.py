"""What a report reads: run folders, and the cells that grids were asked for."""

import csv
import logging
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from noisylab.config.data_presets import preset_of
from noisylab.config.loading import Settings
from noisylab.config.recipe import digest, recipe, unseeded
from noisylab.config.schema import parts
from noisylab.errors import UserError
from noisylab.output.formats import FAILURE, IDENTITY, LOSSES, PLAN, RESULT
from noisylab.run.folder import RunFolder
from noisylab.run.specification import Specification
from noisylab.study.published import Published, identity, published

log = logging.getLogger(__name__)
LOOSE = "Other runs"
CURVES = ("test_acc", "memorised", "corrected")


class Place(NamedTuple):
    study: str
    row: str
    column: str
    position: tuple[int, int] = (0, 0)


class Missing(NamedTuple):
    """A run of a grid that has no result."""

    place: Place
    seed: int
    state: str  # failed, unfinished or not run
    cause: str
    overrides: Settings


@dataclass
class Run:
    folder: RunFolder
    settings: Settings
    identity: dict[str, Any]
    result: dict[str, Any] | None  # None while it is unfinished
    curves: dict[str, list[float]]

    @property
    def curve(self) -> list[float]:
        return self.curves["test_acc"]

    @property
    def study(self) -> Settings:
        return self.settings.get("study") or {}

    @property
    def seeds(self) -> tuple[int, int]:
        return self.settings["seed"], self.settings["noise"]["seed"]

    @cached_property
    def recipe(self) -> Settings:
        weights = self.identity.get("weights_fingerprint")
        return unseeded(recipe(self.settings)) | ({"model.weights": weights} if weights else {})

    @cached_property
    def published(self) -> Published | None:
        wanted = not self.study or self.study["published"]
        return published(self.recipe["data.name"]).get(identity(self.recipe)) if wanted else None

    @cached_property
    def data(self) -> str:
        """Identifies the images, and the labels too where no seed explains them."""
        own_labels = self.recipe["noise.kind"] == "file"
        return digest(
            [self.identity["data_fingerprint"], own_labels and self.identity["labels_fingerprint"]]
        )

    @property
    def arithmetic(self) -> str:
        """Rounding and the split of a batch between processes both move a result."""
        hardware = (self.result or {}).get("hardware", {})
        return (
            f"{hardware.get('precision', '32-true')} on {hardware.get('processes', 1)} process(es)"
        )

    @cached_property
    def place(self) -> Place:
        if study := self.study:
            return Place(study["name"], study["row"], study["column"], tuple(study["position"]))
        if self.published:
            return Place(*self.published[:4])
        recipe = self.recipe
        augment = " + ".join(parts(entry)[0] for entry in recipe["augment"]) or "no augmentation"
        rate = "" if recipe["noise.rate"] is None else f" {recipe['noise.rate']:.0%}"
        column = f"{recipe['data.name']} {recipe['noise.kind']}{rate}"
        return Place(LOOSE, f"{recipe['method.name']}: {augment}", column)

    @property
    def selected(self) -> float | None:
        return (self.result or {}).get("selected_acc")

    @property
    def selected_on(self) -> str:
        return (self.result or {}).get("selected_on") or ""

    @property
    def best_is_selected(self) -> bool:
        return self.selected is not None and preset_of(self.recipe["data.name"]).reports_selected

    def figure(self, name: str) -> float | None:
        if name == "selected" or (name == "best" and self.best_is_selected):
            return self.selected
        final = self.curve[-10:] if name == "last10" else self.curve[-1:]
        return max(self.curve) if name == "best" else sum(final) / len(final)

    def loss_histograms(self) -> list[list[float]]:
        """The columns of `losses.csv`, if the run has it."""
        if not (self.folder / LOSSES).is_file():
            return []
        with (self.folder / LOSSES).open(encoding="utf-8-sig") as file:
            try:
                return [list(map(float, own[1:])) for own in zip(*csv.reader(file), strict=True)]
            except (ValueError, csv.Error):
                return []


def read_run(folder: RunFolder) -> Run | None:
    """None if it has no accuracy yet, or was set aside by a restart."""
    stored, curves = Specification.read(folder), folder.curves(CURVES)
    if not (stored and curves.get("test_acc")) or stored.record.get("superseded"):
        return None
    result = stored.result()
    whole = result and result["epochs"] == len(curves["test_acc"])
    return Run(folder, stored.settings, stored.record, result if whole else None, curves)


def missing_of(study: Path, runs: dict[Path, Run], problems: dict[Path, str]) -> list[Missing]:
    plan, missing = RunFolder(study).versioned(PLAN) or {}, []
    for name, cell in plan["cells"].items():
        path, where = study / name, cell["study"]
        run, place = (
            runs.get(path),
            Place(where["name"], where["row"], where["column"], tuple(where["position"])),
        )
        if (path / FAILURE).is_file():
            state, cause = "failed", (path / FAILURE).read_text("utf-8", "replace").strip()
            runs.pop(path, None)  # What it holds may be the result of other code or settings.
        elif run and run.result:
            continue
        elif path in problems:
            state, cause = "failed", problems[path]
        elif (path / RESULT).is_file() and not run:
            state, cause = "unfinished", "it has no test accuracy"
        elif (path / IDENTITY).is_file():
            state, cause = "unfinished", "it was stopped, or is still running"
        else:
            state, cause = "not run", "the grid did not reach it"
        missing.append(Missing(place, cell["seed"], state, cause, where["overrides"]))
    return missing


class Found(NamedTuple):
    runs: list[Run]
    missing: list[Missing]
    left_out: dict[str, str]  # for each study, the rows and columns that were never asked for


def find_runs(root: Path) -> Found:
    runs, problems, studies = dict[Path, Run](), dict[Path, str](), []
    for directory, children, files in os.walk(root):
        children[:] = sorted(set(children) - {"wandb", "checkpoints"})
        studies += [Path(directory)] * (PLAN in files)
        try:
            if IDENTITY in files and (run := read_run(RunFolder(Path(directory)))):
                runs[Path(directory)] = run
            elif IDENTITY in files:
                log.warning("Leaving out %s: it has no accuracy yet, or was superseded.", directory)
        except (UserError, KeyError) as error:
            problems[Path(directory)] = str(error)
            log.warning("Leaving out %s: %s", directory, error)
    missing, left_out = [], dict[str, str]()
    for study in studies:
        try:
            missing += missing_of(study, runs, problems)
            plan = RunFolder(study).versioned(PLAN) or {}
            for axis in ("row", "column"):
                asked = {cell["study"][axis] for cell in plan["cells"].values()}
                if names := [name for name in plan[f"{axis}s"] if name not in asked]:
                    listed = "; ".join(names[:4]) + f"; and {len(names) - 4} more" * (
                        len(names) > 4
                    )
                    note = f"{left_out.get(plan['name'], '')} {axis.title()}s not run: {listed}."
                    left_out[plan["name"]] = note.strip()
        except (UserError, KeyError) as error:
            log.warning("Leaving out %s: %s", study / PLAN, error)
    return Found(list(runs.values()), missing, left_out)
