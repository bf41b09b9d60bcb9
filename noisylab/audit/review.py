"""What the review page is given: the suspects, what to compare them with, and the whole list."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.discovery.listing import ORIGINAL_LABEL, Columns
from datamodules.tables import plain_name
from noisylab.audit.best_copy import measure_copies
from noisylab.audit.cards import cards_of, small_classes
from noisylab.audit.findings import Findings
from noisylab.audit.pictures import pictures_of
from noisylab.audit.reviewed import COLUMN
from noisylab.audit.summary import sentences
from noisylab.migrations.reviews import takeover_script
from noisylab.output.files import write_text
from noisylab.output.formats import REVIEW
from noisylab.output.pages import render

TYPICAL = 4  # images of a class
OWN_COLUMNS = ("path", "label", "split", plain_name(ORIGINAL_LABEL), COLUMN)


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
        role = plain_name(name) if name in (COLUMN, ORIGINAL_LABEL) else role
        role = "split" if place == columns.split else role
        if plain_name(name) in OWN_COLUMNS and plain_name(name) != role:
            name = f"{name} (original)"
        one_hot = role == "label" and len(columns.labels) > 1
        # The page writes its own columns, and keeps a user's label columns in step. The export has
        # one row for each image, which is no longer any one annotator's.
        if plain_name(name) not in OWN_COLUMNS and place != columns.annotator:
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
    copies = measure_copies(findings)
    cards = cards_of(findings, len(keys), meant, copies)
    compared = {label for card in cards for label in (given[card["samples"][0]], card["other"])}
    typical = typical_images(findings, compared)
    shown = {sample for card in cards for sample in card["samples"]}
    shown |= {sample for samples in typical.values() for sample in samples}

    rows = [dataset.listed[index] if dataset.listed else None for index in ids]
    lists = {
        columns: n for n, columns in enumerate(dict.fromkeys(row.columns for row in rows if row))
    }
    samples = {
        "path": keys + findings.paths[len(keys) :],
        "given": given,
        "split": findings.splits.tolist(),
        "content": findings.contents,
        "reviews": findings.reviews.tolist(),
        "group": findings.group.tolist(),
        "size": {sample: copy.size for sample, copy in copies.items()},
        "original": {
            n: cell for n, row in enumerate(rows) if row and (cell := row.cell(ORIGINAL_LABEL))
        },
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
        (findings.classes[label], findings.sizes[label], findings.classes[other])
        for label, other in meant.items()
    ]
    template = Path(__file__).with_name("page") / REVIEW
    takeover = takeover_script(root, keys, given, findings.classes)
    page = render(template, data=data, said=sentences(summary), small=small, takeover=takeover)
    write_text(folder / REVIEW, page)
