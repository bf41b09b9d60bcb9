"""scikit-learn's embedded 8 × 8 digits (Alpaydin and Kaynak, 1998): nothing to download."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from datamodules.dataset import Dataset, Split


def load(root: Path) -> Dataset:
    digits = load_digits()
    images = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    # The split is part of the data set, so no run's seed moves it.
    parts = Split.of(images, digits.target).hold_out(0.25, np.random.default_rng(0))
    train, test = (Split.of(part.images, part.labels) for part in parts)
    classes = [str(digit) for digit in range(10)]
    return Dataset(classes, train, test, trusted=True, origin="scikit-learn's digits")
