"""What the labels of a noise file or a class map stand for: class names, or class numbers."""

from collections.abc import Sequence

import numpy as np

from datamodules.discovery.columns import WITH_ZERO_FRACTION
from datamodules.discovery.names import normalize_nfc
from datamodules.errors import DataError

READINGS = {
    "names": "class names",
    "from_0": "class numbers from 0",
    "from_1": "class numbers from 1",
    "text_order": "class numbers from 0 in text order (1, 10, 2)",
}


def number_in(label: str) -> int | None:
    match = WITH_ZERO_FRACTION.fullmatch(label)
    return int(match[1]) if match else None


def meanings(classes: Sequence[str]) -> dict[str, dict[str | int | None, int]]:
    """For each reading, the class that each name or number stands for."""
    names: dict[str | int | None, int] = {name: place for place, name in enumerate(classes)}
    # A spreadsheet saves 007 as 7.
    numbers: dict[str | int | None, int] = {
        number_in(name): place for place, name in enumerate(classes)
    }
    return {
        "names": names | (numbers if len(numbers) == len(classes) and None not in numbers else {}),
        "from_0": {place: place for place in range(len(classes))},
        "from_1": {place + 1: place for place in range(len(classes))},
        "text_order": {place: names[name] for place, name in enumerate(sorted(classes))},
    }


def readings_of(labels: Sequence[str], classes: Sequence[str]) -> dict[str, np.ndarray]:
    """For each reading, every label's class, or -1 where it has none under that reading."""
    distinct, inverse = np.unique([normalize_nfc(label) for label in labels], return_inverse=True)
    return {
        reading: np.array(
            [meaning.get(label, meaning.get(number_in(label), -1)) for label in distinct.tolist()]
        )[inverse]
        for reading, meaning in meanings(classes).items()
    }


def classes_of(
    labels: Sequence[str], places: Sequence[str], classes: Sequence[str], usual: Sequence[str]
) -> tuple[str, dict[str, np.ndarray]]:
    """The first `usual` reading that fits every label, and all the readings that do.

    `places` says where each label stands, for messages.
    """
    readings = readings_of(labels, classes)
    fitting = {reading: numbers for reading, numbers in readings.items() if numbers.min() >= 0}
    if chosen := next((reading for reading in usual if reading in fitting), None):
        return chosen, fitting
    closest = max(usual, key=lambda reading: (readings[reading] >= 0).sum())
    odd = int(readings[closest].argmin())
    if "from_1" in fitting:
        hint = "The labels seem to count from 1; if so, set noise.numbering=from_1."
    elif any(readings[reading][odd] >= 0 for reading in usual):
        hint = "Names and numbers cannot be mixed."
    else:
        listed = ", ".join(classes[:12]) + ", .." * (len(classes) > 12)
        hint = f"There are {len(classes)} classes: {listed}."
    raise DataError(f"{places[odd]}: {labels[odd]!r} is not one of the {READINGS[closest]}. {hint}")
