"""Sieve on a part of MNIST whose classes fall from 1,200 images to 120, with 50% noise."""

import tempfile
from pathlib import Path

import numpy as np
import typer

from datamodules.sources import mnist
from noisylab.config.loading import load
from noisylab.run.training import train

RUN = "data.name=arrays model.name=small_cnn trainer.max_epochs=30 noise.rate=0.5 noise.seed=1"
RUN += " data.validation=0 accelerate=false"


def main(root: Path):
    """The test set is balanced, so a class that is lost costs ten points."""
    data = mnist.load(root)
    sizes = np.geomspace(1200, 120, 10).round().astype(int)
    rows = [np.flatnonzero(data.train.labels == digit)[:size] for digit, size in enumerate(sizes)]
    parts = {
        "train": data.train.take(np.concatenate(rows)),
        "test": data.test.take(np.arange(2000)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        arrays = {
            f"{name}_{key}": getattr(part, key)
            for name, part in parts.items()
            for key in ("images", "labels")
        }
        np.savez(f"{scratch}/data.npz", **arrays)
        paths = [
            f"data.root={scratch}/data.npz",
            f"output_dir={scratch}/run",
            "wandb.mode=disabled",
        ]
        result = train(
            load("sieve.yaml", [*RUN.split(), *paths, "augment=[crop,autoaugment,cutmix]"])
        )
    for key in ("last_acc", "realised_noise_rate", "estimated_noise_rate"):
        print(f"{key}: {result[key]:.3f}")


if __name__ == "__main__":
    typer.run(main)
