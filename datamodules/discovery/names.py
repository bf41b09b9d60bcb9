"""What the names of folders and labels mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache

SPELLINGS = {
    "train": ("train", "training", "trn"),
    "val": ("val", "valid", "validation", "validate", "dev", "eval", "evaluation"),
    "test": ("test", "testing", "tst"),
}
SPLITS = {spelling: split for split, spellings in SPELLINGS.items() for spelling in spellings}
FILLER = re.compile(r"(data|set|images?|imgs?)+$")
TAG_SEPARATORS = (r"\s*[,;|+&/]\s*", r"\s+")
LEAST_COMBINED = 0.05  # of the labels. A large set may have "baseball", "bat" and "baseball bat".
WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")


def normalize_nfc(name: str) -> str:
    """macOS stores é as e and an accent; most other systems as one character."""
    return unicodedata.normalize("NFC", name)


@cache
def split_named(name: str) -> str | None:
    """The split that `Training`, `seg_test`, `valid_images` or `PublicTest` stands for."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {SPLITS.get(FILLER.sub("", word.lower())) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


def in_class_order(labels: Iterable[str]) -> list[str]:
    """Numbers by value, so that the class named 10 is the class numbered 10. Else by text."""
    names = sorted(set(labels))
    numeric = all(map(WHOLE_NUMBER.fullmatch, names))
    return sorted(names, key=int) if numeric else names


def with_several_tags(labels: Collection[str]) -> str | None:
    """A label that combines classes, if the labels as a whole are combinations of a few tags."""
    for separator in TAG_SEPARATORS:
        tags = {label: frozenset(re.split(separator, label)) - {""} for label in sorted(labels)}
        combined, sets = [label for label in tags if len(tags[label]) > 1], Counter(tags.values())
        evident = [
            label
            for label in combined
            if sets[tags[label]] > 1 or all(frozenset([tag]) in sets for tag in tags[label])
        ]
        # Some tags, such as the weather's, never stand alone. Labels then extend other labels.
        if len(frozenset().union(*sets)) < len(sets):
            evident += [a for a in combined if any(tags[a] - {tag} in sets for tag in tags[a])]
        if evident and len(evident) >= LEAST_COMBINED * len(tags):
            return evident[0]
    return None
