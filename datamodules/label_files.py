"""Training labels that come from a file: people's (CIFAR-N), or those of another run."""

import json
import pickle
from pathlib import Path

import numpy as np
import torch

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.noise import Generator, class_index
from datamodules.tables import read_table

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


def file(data: Dataset, generator: Generator, path: Path) -> np.ndarray:
    """A JSON list with a class number per training sample, or a table of `index` and `label`."""
    if not path.is_file():
        raise DataError(f"The label file {path} does not exist.")
    labels = from_list(path, data) if path.suffix.lower() == ".json" else from_table(path, data)
    if (labels[data.train.ids] < 0).any():
        missing = data.train.ids[labels[data.train.ids] < 0]
        raise DataError(f"{path} has no label for {len(missing):,} samples, such as {missing[0]}.")
    return labels[data.train.ids]


def from_list(path: Path, data: Dataset) -> np.ndarray:
    try:
        labels = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(labels, list) or len(labels) != data.source_size:
        raise DataError(f"{path} must be a list of {data.source_size:,} class numbers.")
    for position, label in enumerate(labels):
        if isinstance(label, bool) or label not in range(len(data.classes)):
            raise DataError(
                f"{path}, entry {position}: {label!r} is not a class number "
                f"below {len(data.classes)}."
            )
    return np.array(labels, np.int64)


def from_table(path: Path, data: Dataset) -> np.ndarray:
    labels = np.full(data.source_size, -1)
    for line, row in read_table(path, ("index", "label")):
        try:
            if not row["index"].isdecimal() or int(row["index"]) >= len(labels):
                raise DataError(f"{row['index']!r} is not an index below {len(labels):,}.")
            index, label = int(row["index"]), class_index(row["label"], data.classes)
            if labels[index] not in (-1, label):
                raise DataError(f"sample {index} already has another label.")
        except DataError as error:
            raise DataError(f"{path}, line {line}: {error}") from error
        labels[index] = label
    return labels
