"""What the review page is given: the suspects, what to compare them with, and the whole list."""

from collections import defaultdict
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.discovery.listing import Columns
from datamodules.tables import plain_name
from noisylab.audit.findings import Findings
from noisylab.audit.pictures import pictures_of
from noisylab.audit.reviewed import COLUMN
from noisylab.audit.summary import sentences
from noisylab.migrations.reviews import takeover_script
from noisylab.output.files import write_text
from noisylab.output.formats import REVIEW
from noisylab.output.pages import render

NEAR_MISSES = 50  # the most suspect labels that were not flagged
TYPICAL = 4  # images of a class
# In the order in which they are put to the reviewer.
KINDS = (
    "small_class",
    "conflict",
    "wrong_label",
    "off_topic",
    "low_quality",
    "leak",
    "copy",
    "near_miss",
)
OWN_COLUMNS = ("path", "label", "split", COLUMN)


def small_classes(findings: Findings) -> dict[int, int]:
    """For each class that is too small, the one that was probably meant: by name, or by looks."""
    large = {findings.classes[n].casefold(): int(n) for n in np.flatnonzero(~findings.too_small)}
    meant = {}
    for number in np.intersect1d(np.flatnonzero(findings.too_small), findings.given).tolist():
        name = findings.classes[number].casefold()
        close = [] if name.isdecimal() else get_close_matches(name, large, 1, 0.75)
        votes = np.bincount(findings.runner_up[findings.given == number])
        meant[number] = large[close[0]] if close else int(votes.argmax())
    return meant if large else {}


def cards_of(findings: Findings, count: int, meant: dict[int, int]) -> list[dict[str, Any]]:
    """For the first `count` samples. `advice` is a class, or None to drop the image."""
    given, listed = findings.given, np.arange(len(findings.given)) < count
    found = findings.issues | {"small_class": np.isin(given, list(meant)) & ~findings.reviewed}
    sound = listed & findings.judged & ~findings.reviewed & ~np.any(list(found.values()), 0)
    found["near_miss"] = np.isin(
        np.arange(len(given)), findings.order[sound[findings.order]][:NEAR_MISSES]
    )
    cards = []
    kept: dict[tuple[int, str], int] = {}
    likeliest: dict[int, int] = {}
    for row in findings.order[::-1].tolist():
        if findings.group[row] and row < count:
            # One copy stays, with the label that is likeliest to be right.
            likeliest.setdefault(findings.group[row], int(findings.suggested[row]))
            kept.setdefault((findings.group[row], findings.splits[row]), row)
    for row in findings.order[(listed & np.any(list(found.values()), 0))[findings.order]].tolist():
        kinds, group = [kind for kind in KINDS if found[kind][row]], findings.group[row]
        other, advice = int(findings.runner_up[row]), int(given[row])
        if "small_class" in kinds:
            other = advice = meant[advice]
        elif "conflict" in kinds:
            advice = likeliest[group]
            other = other if advice == given[row] else advice
        elif "wrong_label" in kinds:
            advice = other
        spare = kinds == ["copy"] and kept[group, findings.splits[row]] != row
        useless = findings.dataset.folder and (spare or {"off_topic", "low_quality"} & set(kinds))
        cards.append(
            {
                "sample": row,
                "kinds": kinds,
                "other": other,
                "advice": None if useless else advice,
                "clean": round(findings.clean[row], 4) if findings.judged[row] else None,
                "fault": findings.faults[row],
            }
        )

    def place(card: dict[str, Any]) -> tuple[int, int]:
        together = card["kinds"][0] in ("conflict", "leak", "copy")
        return KINDS.index(card["kinds"][0]), findings.group[card["sample"]] * together

    return sorted(cards, key=place)


def typical_images(findings: Findings, classes: set[int]) -> dict[int, list[int]]:
    sound = findings.training & (findings.predicted == findings.given) & ~findings.flagged
    typical: dict[int, list[int]] = defaultdict(list)
    shown = {0}
    for row in np.lexsort([-findings.clean, -findings.typicality]).tolist():
        label, group = int(findings.given[row]), findings.group[row]
        new = not group or group not in shown
        if sound[row] and label in classes and len(typical[label]) < TYPICAL and new:
            typical[label].append(row)
            shown.add(group)
    return typical


def exported_columns(columns: Columns) -> list[dict[str, Any]]:
    """Each of a list's columns: its name in the export, and what it follows."""
    exported = []
    for place, name in enumerate(columns.names):
        role = "label" if place in columns.labels else "path" if place == columns.path else None
        role = "split" if place == columns.split else COLUMN if name == COLUMN else role
        if plain_name(name) in OWN_COLUMNS and plain_name(name) != role:
            name = f"{name} (original)"
        one_hot = role == "label" and len(columns.labels) > 1
        # The page writes its own four columns, and keeps a user's label columns in step.
        if plain_name(name) not in OWN_COLUMNS:
            follows = "one_hot" if one_hot else "label" if role == "label" else None
            exported.append(
                {"name": name or f"column {place + 1}", "place": place, "follows": follows}
            )
    return exported


def write_review(findings: Findings, summary: dict[str, Any], folder: Path) -> None:
    dataset = findings.dataset
    ids = [int(split.ids[row]) for split, row in findings.samples]
    if dataset.folder is None:
        # Arrays are corrected through a label file, which holds training labels only.
        keys, root = list(map(str, ids[: findings.training.sum()])), None
    else:
        keys, root = findings.paths, dataset.folder.resolve().as_posix()
    meant, given = small_classes(findings), findings.given.tolist()
    cards = cards_of(findings, len(keys), meant)
    typical = typical_images(findings, {n for c in cards for n in (given[c["sample"]], c["other"])})
    shown = {card["sample"] for card in cards}
    groups = np.isin(findings.group, findings.group[list(shown)]) & (findings.group > 0)
    shown |= {*np.flatnonzero(groups).tolist(), *(row for own in typical.values() for row in own)}

    rows = [dataset.listed[index] if dataset.listed else None for index in ids]
    lists = {own: n for n, own in enumerate(dict.fromkeys(row.columns for row in rows if row))}
    samples = {
        "path": keys + findings.paths[len(keys) :],
        "given": given,
        "split": findings.splits.tolist(),
        "content": findings.contents,
        "reviewed": findings.reviewed.astype(int).tolist(),
        "group": findings.group.tolist(),
        "listed": [row and (lists[row.columns], row.cells) for row in rows],
    }
    data = {
        "root": root,
        "classes": findings.classes,
        "samples": samples,
        "exported": len(keys),
        "lists": list(map(exported_columns, lists)),
        "cards": cards,
        "typical": typical,
        "pictures": pictures_of(findings, sorted(shown)),
    }
    small = [
        (findings.classes[own], findings.sizes[own], findings.classes[other])
        for own, other in meant.items()
    ]
    template = Path(__file__).with_name("page") / REVIEW
    takeover = takeover_script(root, keys, given, findings.classes)
    page = render(template, data=data, said=sentences(summary), small=small, takeover=takeover)
    write_text(folder / REVIEW, page)
