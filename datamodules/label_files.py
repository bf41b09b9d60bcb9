"""Training labels that come from a file: people's (CIFAR-N), or those of another run."""

import json
import math
import pickle
import re
from pathlib import Path

import numpy as np
import torch

from datamodules.class_numbers import READINGS, classes_of, number_in
from datamodules.dataset import Dataset
from datamodules.errors import DataError, first_few
from datamodules.noise import Generator
from datamodules.tables import read_table
from datamodules.text import read_text

CIFAR_N = "https://github.com/UCSC-REAL/cifar-10-100n"


def human(data: Dataset, generator: Generator, path: Path, variant: str) -> np.ndarray:
    """CIFAR-10N or CIFAR-100N (Wei et al., 2022), read without running the pickle's code."""
    if not path.is_file():
        raise DataError(f"{path} is missing. Get it from the data folder of {CIFAR_N}.")
    # The files were written by NumPy 1, which kept its array constructor under this name.
    reconstruct = np.empty(0).__reduce__()[0]
    arrays_only: list = [(reconstruct, "numpy.core.multiarray._reconstruct"), reconstruct]
    arrays_only += [np.ndarray, np.dtype, np.dtypes.Int64DType, np.dtypes.Int32DType]
    try:
        with torch.serialization.safe_globals(arrays_only):
            sets = dict(torch.load(path, weights_only=True))
        clean = np.asarray(sets.pop("clean_label"))
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, OSError) as error:
        raise DataError(f"{path} is damaged, or holds more than CIFAR-N's label arrays.") from error
    if "coarse" in variant:
        raise DataError(f"{variant} holds CIFAR-100's 20 superclasses, not its 100 classes.")
    sets = {name: labels for name, labels in sets.items() if "coarse" not in name}
    if variant not in sets:
        raise DataError(f"{path} has no labels called {variant!r}; it has {', '.join(sets)}.")
    ids = data.train.ids
    if len(clean) != data.source_size or (clean[ids] != data.train.labels).any():
        raise DataError(
            f"The clean labels in {path} differ from the data's, so its noisy labels would land on "
            "the wrong images. It needs the training set in its original order."
        )
    return np.asarray(sets[variant], np.int64)[ids]


def file(
    data: Dataset, generator: Generator, path: Path, numbering: str | None = None
) -> np.ndarray:
    """A JSON list with a class for each training sample, or a table of `index` and `label`."""
    if not path.is_file():
        raise DataError(f"The label file {path} does not exist.")
    is_list = path.suffix.lower() == ".json"
    indices, labels, places = (from_list if is_list else from_table)(path, data.source_size)
    usual = [numbering] if numbering else ["from_0", "names"] if is_list else ["names", "from_0"]
    chosen, readings = classes_of(labels, places, data.classes, usual)

    by_index = {reading: np.full(data.source_size, -1) for reading in readings}
    for reading, classes in readings.items():
        by_index[reading][indices[::-1]] = classes[::-1]  # The first of an index's rows stays.
    if len(twice := np.flatnonzero(by_index[chosen][indices] != readings[chosen])):
        raise DataError(
            f"{places[twice[0]]}: sample {indices[twice[0]]} already has another label."
        )
    if len(missing := data.train.ids[by_index[chosen][data.train.ids] < 0]):
        raise DataError(f"{path} has no label for {len(missing):,} samples, such as {missing[0]}.")
    if numbering is None:
        refuse_likelier_reading(path, data, chosen, by_index)
    return by_index[chosen][data.train.ids]


def refuse_likelier_reading(
    path: Path, data: Dataset, chosen: str, by_index: dict[str, np.ndarray]
) -> None:
    """Noisy labels still resemble the data's own, so a reading that does so far more is suspect."""
    train = data.train
    others = {
        f"as {READINGS[r]} (noise.numbering={r})": labels[train.ids]
        for r, labels in by_index.items()
    }
    if train.paths is not None and len(train) == data.source_size:
        padded = [re.sub("[0-9]+", lambda found: found[0].zfill(20), path) for path in train.paths]
        how = "with the files in numeric order (an index counts paths in text order, 10 before 2)"
        others[how] = by_index[chosen][np.argsort(np.argsort(padded, kind="stable"))]
    ours, likelier = by_index[chosen][train.ids] == train.labels, []
    for how, labels in others.items():
        theirs = labels == train.labels
        # A sign test, at three standard deviations.
        if theirs.sum() - ours.sum() > 3 * math.sqrt((ours != theirs).sum()):
            likelier.append(f"{theirs.mean():.0%} are if it is read {how}")
    if likelier:
        raise DataError(
            f"Read as {READINGS[chosen]}, {ours.mean():.0%} of the labels in {path} are the data's "
            f"own. But{first_few(likelier)}\nCorrect the file or choose a reading; "
            f"noise.numbering={chosen} keeps the first."
        )


def from_list(path: Path, size: int) -> tuple[np.ndarray, list[str], list[str]]:
    """The indices, their labels, and where each stands."""
    try:
        labels = json.loads(read_text(path))
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(labels, list) or len(labels) != size:
        raise DataError(f"{path} must be a list of {size:,} class numbers.")
    return np.arange(size), list(map(str, labels)), [f"{path}, entry {n}" for n in range(size)]


def from_table(path: Path, size: int) -> tuple[np.ndarray, list[str], list[str]]:
    rows = dict(read_table(path, ("index", "label")))
    numbers = [number_in(row["index"]) for row in rows.values()]
    # Indices that run from 1 to the number of samples can only be counted from 1.
    first = int(set(numbers) == set(range(1, size + 1)))
    for (line, row), number in zip(rows.items(), numbers, strict=True):
        if number is None or not 0 <= number - first < size:
            hint = " The indices must count from 0." if number == size else ""
            raise DataError(
                f"{path}, line {line}: {row['index']!r} is not an index below {size:,}.{hint}"
            )
    if not rows:
        raise DataError(f"{path} has no rows.")
    places = [f"{path}, line {line}" for line in rows]
    return np.array(numbers) - first, [row["label"] for row in rows.values()], places
