"""What the names of folders and labels mean."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

SPELLINGS = {
    "train": ("train", "training", "trn"),
    "val": ("val", "valid", "validation", "validate", "dev", "eval", "evaluation"),
    "test": ("test", "testing", "tst"),
}
SPLITS = {spelling: split for split, spellings in SPELLINGS.items() for spelling in spellings}
FILLER = re.compile(r"(data|set|images?|imgs?)+$")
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
