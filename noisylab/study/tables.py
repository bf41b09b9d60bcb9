"""Runs as tables: one for each study, with a place for every cell that was asked for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

from noisylab.errors import UserError, did_you_mean
from noisylab.study.entries import (
    FIGURES,
    Entry,
    entries_of,
    mark_leaders,
    rivals_among,
    trial_mark,
)
from noisylab.study.runs import LOOSE, Found, Missing, Place, Run

TITLES = {"table2": "Table II", "table3": "Table III", "table4": "Table IV"}
WIDEST = 4  # columns in one printed table


@dataclass
class Slot:
    """One line of one cell: an entry, the runs that the cell lacks, or both."""

    entry: Entry | None = None
    missing: list[Missing] = field(default_factory=list)

    @property
    def state(self) -> str:
        states = [own.state for own in self.missing]
        if self.entry is None:
            return ", ".join(dict.fromkeys(states))
        counted = (
            f"{states.count(own)} {own}" for own in dict.fromkeys(states) if own != self.entry.state
        )
        return ", ".join(filter(None, [self.entry.state, *counted]))

    @property
    def notes(self) -> list[str]:
        causes = [f"{own.state}: {own.cause}" for own in self.missing]
        trials = (
            [] if self.entry else [m for own in self.missing for m in trial_mark(own.overrides)]
        )
        return list(dict.fromkeys([*(self.entry.notes if self.entry else ()), *causes, *trials]))


@dataclass
class Table:
    study: str
    title: str
    columns: list[str]
    lines: list[tuple[str, tuple[Slot, ...]]]
    baseline: str | None  # the row that differences are taken from
    left_out: str

    def slots(self) -> Iterator[tuple[str, str, Slot]]:
        for row, line in self.lines:
            yield from (
                (row, column, slot) for column, slot in zip(self.columns, line, strict=True)
            )

    def entries(self) -> Iterator[tuple[str, str, Entry]]:
        return ((row, column, slot.entry) for row, column, slot in self.slots() if slot.entry)

    @cached_property
    def figures(self) -> tuple[str, ...]:
        """Selected is shown where any entry has it apart from Best."""
        own = (entry for _, _, entry in self.entries() if not entry.first.best_is_selected)
        return FIGURES if any("selected" in entry.scores for entry in own) else FIGURES[:2]

    @cached_property
    def footnotes(self) -> dict[str, int]:
        notes = dict.fromkeys(note for _, _, slot in self.slots() for note in slot.notes)
        return {note: number for number, note in enumerate(notes, 1)}

    @cached_property
    def has_differences(self) -> bool:
        return any(entry.difference for _, _, entry in self.entries())


def slots_of(runs: list[Run], missing: list[Missing]) -> list[Slot]:
    slots = [Slot(entry) for entry in entries_of(runs)] if runs else [Slot()]
    slots[0].missing = missing
    return slots


def take_differences(column: dict[str, list[Entry]], baseline: str) -> None:
    for row, entries in column.items():
        for entry in entries if row != baseline else ():
            alike = (own for own in column.get(baseline, ()) if own.task == entry.task)
            reference = next(
                (own for own in alike if own.state == entry.state != "unfinished"), None
            )
            entry.difference = entry.minus(reference, "last") if reference else None


def tables_of(
    study: str, runs: list[Run], missing: list[Missing], baseline: str | None, left_out: str
) -> list[Table]:
    places: dict[tuple[str, str], tuple[list[Run], list[Missing]]] = defaultdict(lambda: ([], []))
    for run in runs:
        places[run.place[1:3]][0].append(run)
    for own in missing:
        places[own.place[1:3]][1].append(own)
    order: list[Place] = [(own or lacking)[0].place for own, lacking in places.values()]
    rows = list(dict.fromkeys(p.row for p in sorted(order, key=lambda p: (p.position[0], p.row))))
    columns = list(
        dict.fromkeys(p.column for p in sorted(order, key=lambda p: (p.position[1], p.column)))
    )
    # A study's first row is its baseline. Runs from anywhere have no first row.
    baseline = baseline if baseline in rows else None if baseline or study == LOOSE else rows[0]

    cells = {place: slots_of(*own) for place, own in places.items()}
    for column in columns:
        entries = {row: [s.entry for s in cells.get((row, column), ()) if s.entry] for row in rows}
        lacking = (places[row, column] for row in rows if places.get((row, column), ([], []))[1])
        planned = max(
            (len({r.seeds[0] for r in own} | {m.seed for m in gone}) for own, gone in lacking),
            default=0,
        )
        mark_leaders(rivals_among([entry for own in entries.values() for entry in own], planned))
        if baseline is not None:
            take_differences(entries, baseline)

    tables = []
    for start in range(0, len(columns), WIDEST):
        shown = columns[start : start + WIDEST]
        lines = [
            (row, line)
            for row in rows
            for line in zip_longest(*(cells.get((row, c), ()) for c in shown), fillvalue=Slot())
        ]
        title = TITLES.get(study, study) + " (continued)" * bool(start)
        tables.append(Table(study, title, shown, lines, baseline, left_out))
    return tables


def build_tables(found: Found, baseline: str | None = None) -> list[Table]:
    studies: dict[str, tuple[list[Run], list[Missing]]] = defaultdict(lambda: ([], []))
    for run in found.runs:
        studies[run.place.study][0].append(run)
    for own in found.missing:
        studies[own.place.study][1].append(own)
    rows = {own.place.row for own in (*found.runs, *found.missing)}  # type: ignore[attr-defined]
    if baseline is not None and rows and baseline not in rows:
        raise UserError(f"No row is called {baseline!r}. {did_you_mean(baseline, sorted(rows))}")
    return [
        table
        for study, (runs, missing) in sorted(studies.items())
        for table in tables_of(study, runs, missing, baseline, found.left_out.get(study, ""))
    ]
