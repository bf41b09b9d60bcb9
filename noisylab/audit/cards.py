"""The advice that a reviewer is given: one card for an image, or for a whole group of copies."""

from collections import defaultdict
from difflib import get_close_matches
from typing import Any

import numpy as np

from datamodules.dataset import NO_CLASS
from noisylab.audit.best_copy import Copy, best_first
from noisylab.audit.findings import Findings

NEAR_MISSES = 50  # the most suspect labels that were not flagged
# In the order in which they are put to the reviewer.
KINDS = (
    "small_class",
    "conflict",
    "wrong_label",
    "off_topic",
    "low_quality",
    "leak",
    "copy",
    "unlabelled",
    "near_miss",
)
OF_A_GROUP = "conflict", "leak", "copy"
Card = dict[str, Any]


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


def reasons_for_cards(
    findings: Findings, count: int, meant: dict[int, int]
) -> dict[str, np.ndarray]:
    """For each kind of card, which of the first `count` samples have it."""
    given, open_ = findings.given, ~findings.reviewed
    found = findings.issues | {
        "small_class": np.isin(given, list(meant)) & open_,
        "unlabelled": ~findings.labelled & open_ & (len(findings.classes) > 1),
    }
    listed = np.arange(len(given)) < count
    sound = (
        listed & findings.judged & open_ & (findings.group == 0) & ~np.any(list(found.values()), 0)
    )
    near_misses = findings.order[sound[findings.order]][:NEAR_MISSES]
    found["near_miss"] = np.isin(np.arange(len(given)), near_misses)
    return {kind: found[kind] & listed for kind in KINDS}


def advised_label(findings: Findings, samples: list[int], meant: dict[int, int]) -> int:
    """One label for all copies: that of a reviewer, or else of the one likeliest to be right."""
    surest = max(
        samples,
        key=lambda n: (
            findings.labelled[n],
            findings.reviewed[n],
            np.nan_to_num(findings.clean[n]),
        ),
    )
    given = int(findings.given[surest])
    if findings.reviewed[surest]:
        return given
    if given in meant:
        return meant[given]
    return (
        int(findings.suggested[surest]) if findings.flagged[surest] or given == NO_CLASS else given
    )


def card_of(
    findings: Findings, samples: list[int], found: dict[str, np.ndarray], meant: dict[int, int]
) -> Card:
    """`samples` has the best copy first. `advice` is a class for it, or None to drop it.

    The other copies are spare. A group's advice never drops its best one.
    """
    best, label = samples[0], advised_label(findings, samples, meant)
    kinds = [k for k in KINDS if found[k][samples if k in OF_A_GROUP else [best]].any()]
    useless = len(samples) == 1 and {"off_topic", "low_quality"} & set(kinds)
    return {
        "samples": samples,
        "kinds": kinds,
        "other": int(findings.runner_up[best]) if label == findings.given[best] else label,
        "advice": None if useless and findings.dataset.folder else label,
        "clean": round(findings.clean[best], 4) if findings.judged[best] else None,
        "fault": findings.faults[best],
    }


def cards_of(
    findings: Findings, count: int, meant: dict[int, int], copies: dict[int, Copy]
) -> list[Card]:
    """For the first `count` samples, by kind, and with the most suspect first."""
    found, groups = reasons_for_cards(findings, count, meant), findings.group
    members = defaultdict(list)
    for sample in np.flatnonzero(groups[:count]).tolist():
        members[groups[sample]].append(sample)
    cards = []
    for sample in findings.order[np.any(list(found.values()), 0)[findings.order]].tolist():
        if not groups[sample]:
            cards.append(card_of(findings, [sample], found, meant))
        elif group := members.pop(groups[sample], None):
            cards.append(card_of(findings, best_first(group, copies, findings), found, meant))
    return sorted(cards, key=lambda card: KINDS.index(card["kinds"][0]))
