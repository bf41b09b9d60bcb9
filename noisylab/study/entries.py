"""A table's entries. Only repeats of one experiment are averaged, and departures are marked."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from noisylab.config.loading import Settings
from noisylab.config.recipe import differences, digest
from noisylab.study.runs import LOOSE, Run
from noisylab.study.statistics import (
    Difference,
    Score,
    least_significant_difference,
    sampling_error,
)

FIGURES = ("best", "last", "selected")
LEADS, CLOSE = "leads", "close"
SHORTENING = (
    "trainer.max_epochs",
    "trainer.limit_train_batches",
    "data.subset",
    "data.test_subset",
)
# Entries that differ in these were not set the same task.
TASK = ("data.name", "data.subset", "data.test_subset", "data.holdout", "data.imbalance", "noise.")


@dataclass
class Entry:
    """The seeds of one experiment."""

    runs: list[Run]
    departures: list[str] = field(default_factory=list)  # Entries compete only if these agree.
    remarks: list[str] = field(default_factory=list)
    complete: bool = True
    standing: dict[str, str] = field(default_factory=dict)  # by figure: LEADS or CLOSE
    difference: Difference | None = None  # in Last, from the baseline

    def __post_init__(self) -> None:
        self.first, self.published = self.runs[0], self.runs[0].published
        values = {name: [run.figure(name) for run in self.runs] for name in (*FIGURES, "last10")}
        self.scores = {name: Score.of(own) for name, own in values.items() if None not in own}  # type: ignore[arg-type]
        self.best, self.last = self.scores["best"], self.scores["last"]

    @property
    def notes(self) -> list[str]:
        return self.departures + self.remarks

    @property
    def state(self) -> str:
        """A word for the cell itself, where a footnote alone could be missed."""
        if self.first.result is None:
            return "unfinished"
        return "shortened" if any(own.startswith("shortened") for own in self.departures) else ""

    @property
    def gaps(self) -> tuple[float | None, float | None]:
        """Best and Last, less the published ones."""
        if self.published is None or self.first.result is None:
            return None, None
        last = None if self.published.last is None else self.last.mean - self.published.last
        return self.best.mean - self.published.best, last

    @cached_property
    def task(self) -> Hashable:
        run = self.first
        keys = {key: value for key, value in run.recipe.items() if key.startswith(TASK)}
        # A study chooses each row's length. Runs from anywhere must at least be equally long.
        length = run.recipe["trainer.max_epochs"] if run.place.study == LOOSE else None
        return digest([keys, run.data, length])

    def hours(self, accelerator: str) -> float:
        results = [run.result for run in self.runs if run.result]
        used = [
            r for r in results if (r["hardware"]["accelerator"] == "cpu") == (accelerator == "cpu")
        ]
        return sum(sum(r["epoch_seconds"]) * r["hardware"]["processes"] for r in used) / 3600

    def band(self, name: str = "test_acc", most: int = 150) -> list[tuple[int, float, float]]:
        """At up to `most` epochs of a curve: the epoch, and the mean and deviation over seeds."""
        curves = [run.curves.get(name, []) for run in self.runs]
        length = min(map(len, curves))
        epochs = sorted({*range(0, length, length // most + 1), length - 1}) if length else []
        scores = (Score.of([curve[epoch] for curve in curves]) for epoch in epochs)
        return [(e, own.mean, own.deviation or 0) for e, own in zip(epochs, scores, strict=True)]

    def by_seed(self, figure: str) -> dict[tuple[object, ...], float]:
        keys = ((run.seeds, run.identity["labels_fingerprint"]) for run in self.runs)
        return {key: run.figure(figure) or 0 for key, run in zip(keys, self.runs, strict=True)}

    def minus(self, other: "Entry", figure: str) -> Difference | None:
        """Over the seeds on which both met the very same labels."""
        ours, theirs = self.by_seed(figure), other.by_seed(figure)
        paired = [value - theirs[seed] for seed, value in ours.items() if seed in theirs]
        return Difference.of(paired) if paired else None


def listed(settings: Settings) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def trial_mark(overrides: Settings) -> list[str]:
    shortened = any(overrides.get(key) for key in SHORTENING)
    return [f"{'shortened trial' if shortened else 'trial'}: {listed(overrides)}"] * bool(overrides)


def departures_of(run: Run, usual: Run) -> list[str]:
    """How a run departs from its published cell or its study, or else from the usual run there."""
    reference, overrides = (
        run.published.recipe if run.published else usual.recipe,
        run.study.get("overrides", {}),
    )
    changed = {key: new for key, (_, new) in differences(reference, run.recipe).items()}
    marks, full, epochs = [], reference["trainer.max_epochs"], run.recipe["trainer.max_epochs"]
    if overrides and not run.published:
        marks += trial_mark(overrides)
        changed = {key: value for key, value in changed.items() if key not in overrides}
    elif epochs < full:
        marks.append(f"shortened to {epochs} of {full} epochs")
        del changed["trainer.max_epochs"]
    # With a shorter run, presets move these keys too, and that is no further departure.
    for key in run.identity["length_keys"] if epochs < full else ():
        old, new = reference.get(key), changed.get(key)
        if isinstance(old, int) and isinstance(new, int) and abs(new - old * epochs / full) <= 1:
            del changed[key]
    if changed:
        shortened = any(changed.get(key) for key in SHORTENING[1:]) and not marks
        marks.append(f"{'shortened, with ' * shortened}other settings: {listed(changed)}")
    if run.result and run.published and "local copy" in run.result["data_origin"]:
        marks.append("other data: a local copy, which may differ from the original")
    elif run.data != usual.data:
        marks.append(f"other data: {run.data}")
    return marks


def remarks_of(entry: Entry, usual: Run) -> list[str]:
    run, remarks = entry.first, []
    if run.result is None:
        return [f"unfinished: {len(run.curve)} of {run.recipe['trainer.max_epochs']} epochs"]
    if run.result["accuracy_against"] != "test labels":
        remarks.append(f"accuracy against {run.result['accuracy_against']}")
    if run.arithmetic != usual.arithmetic:
        remarks.append(run.arithmetic)
    if any(own.identity.get("code_edited") for own in entry.runs):
        remarks.append("its code was edited during or after the run")
    elif code_of(run, usual) != code_of(usual, run):
        remarks.append("another version of its code")
    if run.identity["told_noise_rate"]:
        remarks.append("the method was told the noise rate")
    if "model.weights" in run.recipe:
        remarks.append("started from a weights file")
    elif run.recipe["model.pretrained"]:
        remarks.append("pretrained on outside data")
    if run.selected is not None:
        remarks.append(
            f"{'Best' if run.best_is_selected else 'Selected'} was chosen on {run.selected_on}"
        )
    return remarks + ([entry.published.note] if entry.published and entry.published.note else [])


def code_of(run: Run, *others: Run) -> object:
    """Where a run recorded no fingerprint, it is taken to share that of the others."""
    records = [other.identity["code"] for other in (*others, run)]
    return {name: fingerprint for code in records for name, fingerprint in code.items()}


def entries_of(runs: list[Run]) -> list[Entry]:
    """Of the runs in one place of a table."""
    repeats: dict[str, dict[object, Run]] = defaultdict(dict)
    for run in runs:
        alone = None if run.result else run.identity["id"]
        experiment = digest([run.recipe, run.data, run.arithmetic, code_of(run, *runs), alone])
        repeats[experiment].setdefault(run.seeds, run)  # A copied folder is not another seed.
    entries = [Entry(list(seeds.values())) for seeds in repeats.values()]

    def rank(entry: Entry) -> tuple[object, ...]:
        run = entry.first
        return (
            bool(run.result),
            not run.study.get("overrides"),
            run.recipe["trainer.max_epochs"],
            len(entry.runs),
        )

    usual = max(entries, key=rank).first
    for entry in entries:
        entry.departures, entry.remarks = (
            departures_of(entry.first, usual),
            remarks_of(entry, usual),
        )
        entry.complete = entry.first.result is not None
    return sorted(entries, key=lambda entry: (not entry.complete, len(entry.departures)))


def uncertainty(rivals: Sequence[Entry], figure: str) -> float:
    """The largest gap between two of a column's means that chance explains, at 95%."""
    by_seed = [entry.by_seed(figure) for entry in rivals]
    if len(by_seed[0]) > 1:
        paired = all(own.keys() == by_seed[0].keys() for own in by_seed)
        rows = [[own[seed] for seed in sorted(own)] for own in by_seed]
        return least_significant_difference(rows, paired)
    images = (rivals[0].first.result or {}).get("test_samples")
    return sampling_error(max(own.scores[figure].mean for own in rivals), images) if images else 0


def rivals_among(column: Sequence[Entry], planned_seeds: int) -> list[Entry]:
    """A column's complete entries that can be compared. It marks those that lack seeds."""
    groups: dict[Hashable, list[Entry]] = defaultdict(list)
    for entry in column:
        if entry.complete:
            groups[entry.task, *entry.departures].append(entry)
    for group in groups.values():
        seeds = max(planned_seeds, *(len(entry.runs) for entry in group))
        for entry in (entry for entry in group if len(entry.runs) < seeds):
            entry.complete = False
            entry.remarks.insert(0, f"{len(entry.runs)} of {seeds} seeds")
    rows = {entry.first.place.row for group in groups.values() for entry in group if entry.complete}
    complete = ([entry for entry in group if entry.complete] for group in groups.values())
    # A leader among some of the rows would pass for the leader of them all.
    whole = [own for own in complete if len(rows) > 1 and {e.first.place.row for e in own} == rows]
    return min(whole, key=lambda own: len(own[0].departures), default=[])


def mark_leaders(rivals: Sequence[Entry]) -> None:
    for figure in FIGURES:
        if rivals and all(figure in entry.scores for entry in rivals):
            top = max(entry.scores[figure].mean for entry in rivals)
            within = uncertainty(rivals, figure)
            for entry in rivals:
                if (gap := top - entry.scores[figure].mean) <= within:
                    entry.standing[figure] = CLOSE if gap else LEADS
