"""An `.npz` with MedMNIST's keys: `train_images`, `train_labels`, and the same for val and test."""

import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from datamodules.dataset import Dataset, Split
from datamodules.errors import DataError


def load(root: Path) -> Dataset:
    if not root.is_file():
        raise DataError(f"{root} is not a file; data.root must name an .npz.")
    try:
        with np.load(root) as archive:
            arrays = dict(archive)
    except (BadZipFile, ValueError, EOFError, TypeError, zlib.error) as error:
        raise DataError(f"{root} is damaged, or is not an .npz of plain arrays: {error}") from error

    names = [n for n in ("val", "test") if {f"{n}_images", f"{n}_labels"} & arrays.keys()]
    parts = {name: checked(arrays, name, root) for name in ("train", *names)}
    if len({images.shape[1:] for images, _ in parts.values()}) > 1:
        raise DataError(f"{root}: the splits' images differ in size or channels.")
    if "classes" in arrays and parts["train"][1].dtype.kind != "U":
        classes, values = arrays["classes"].astype(str).tolist(), np.arange(len(arrays["classes"]))
    else:
        values = np.unique(parts["train"][1])
        classes = values.astype(str).tolist()
    if len(classes) < 2:
        raise DataError(f"{root}: training needs at least two classes.")

    splits = {}
    for name, (images, labels) in parts.items():
        if len(unknown := np.flatnonzero(~np.isin(labels, values))):
            raise DataError(
                f"{root}: {name}_labels[{unknown[0]}] is {labels[unknown[0]]}, "
                "which is not a class of the training set."
            )
        splits[name] = Split.of(images, np.searchsorted(values, labels))
    return Dataset(
        classes, splits["train"], splits.get("test"), splits.get("val"), origin=root.name
    )


def checked(arrays: dict[str, np.ndarray], name: str, path: Path) -> tuple[np.ndarray, np.ndarray]:
    for key in (f"{name}_images", f"{name}_labels"):
        if key not in arrays:
            raise DataError(f"{path} has no array {key!r}; it has {', '.join(arrays)}.")
    images, labels = arrays[f"{name}_images"], arrays[f"{name}_labels"]
    images = images[..., None] if images.ndim == 3 else images
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3):
        raise DataError(
            f"{path}: {name}_images must be uint8 of shape N×H×W or N×H×W×3, "
            f"not {images.dtype} of shape {images.shape}."
        )
    if not len(images) or labels.shape not in ((len(images),), (len(images), 1)):
        raise DataError(
            f"{path}: {name}_labels has shape {labels.shape}; it needs one label for each of the "
            f"{len(images):,} images, of which there must be some."
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise DataError(f"{path}: {name}_labels must be whole numbers or text.")
    return images, labels.ravel().astype(str if labels.dtype.kind in "US" else np.int64)
