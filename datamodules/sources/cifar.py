"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), from a local `.npz` if there is one."""

from dataclasses import replace
from pathlib import Path

from torchvision.datasets import CIFAR10, CIFAR100

from datamodules.dataset import Dataset, Split
from datamodules.errors import DataError
from datamodules.sources import arrays
from datamodules.sources.download import train_and_test


def load_cifar10(root: Path) -> Dataset:
    return load(root, CIFAR10, 10)


def load_cifar100(root: Path) -> Dataset:
    return load(root, CIFAR100, 100)


def load(root: Path, kind: type, classes: int) -> Dataset:
    local = root / f"cifar{classes}.npz"
    if local.exists():
        data = arrays.load(local)
        if len(data.classes) != classes or data.train.images.shape[3] != 3 or not data.test:
            raise DataError(f"{local} must hold colour train and test images of {classes} classes.")
        return replace(data, trusted=True, origin=f"the local copy {local.name}, not the download")
    parts = train_and_test(kind, root)
    train, test = (Split.of(part.data, part.targets) for part in parts)
    origin = f"torchvision's {kind.__name__}"
    return Dataset(parts[0].classes, train, test, trusted=True, origin=origin)
