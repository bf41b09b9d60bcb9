"""MNIST (LeCun, Cortes and Burges)."""

from pathlib import Path

from torchvision.datasets import MNIST

from datamodules.dataset import Dataset, Split
from datamodules.sources.download import train_and_test


def load(root: Path) -> Dataset:
    train, test = (
        Split.of(part.data.numpy()[..., None], part.targets.numpy())
        for part in train_and_test(MNIST, root)
    )
    classes = [str(digit) for digit in range(10)]
    return Dataset(classes, train, test, trusted=True, origin="torchvision's MNIST")
