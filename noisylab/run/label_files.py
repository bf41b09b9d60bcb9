"""The tables about labels that a run writes for people and for other programs."""

import numpy as np
import torch

from datamodules.dataset import Dataset
from noisylab.data.preparation import Prepared
from noisylab.output.files import write_csv
from noisylab.output.formats import HOLDOUT, LABELS, SAMPLES, TRANSITION
from noisylab.run.folder import RunFolder


def write_given_labels(folder: RunFolder, data: Prepared) -> None:
    """The labels as `noise.kind=file` reads them, and on a user's own data what was held out."""
    (ids, labels), dataset = data.given_labels, data.dataset
    names = (dataset.classes[label] for label in labels.tolist())
    write_csv(folder / LABELS, ("index", "label"), zip(ids.tolist(), names, strict=True))
    if dataset.train.copies is not None:
        rows = [
            (index, path, name)
            for name, split in dataset.splits.items()
            if name in data.held_out
            for index, path in zip(
                split.ids.tolist(), split.paths or [""] * len(split), strict=True
            )
        ]
        write_csv(folder / HOLDOUT, ("index", "path", "split"), rows)


def write_samples(
    folder: RunFolder, dataset: Dataset, clean: np.ndarray, suggested: np.ndarray
) -> None:
    train, names = dataset.train, dataset.classes
    paths = list(train.paths) if train.paths else [""] * len(train)
    rows = (
        (
            train.ids[i],
            paths[i],
            names[train.labels[i]],
            names[suggested[i]],
            round(float(clean[i]), 6),
        )
        for i in np.flatnonzero(~np.isnan(clean))
    )
    header = ("index", "path", "given_label", "suggested_label", "clean_probability")
    write_csv(folder / SAMPLES, header, rows)


def write_transition(folder: RunFolder, dataset: Dataset, transition: torch.Tensor | None) -> None:
    if transition is not None:
        shares = transition.cpu().double().round(decimals=5).tolist()
        rows = ([name, *row] for name, row in zip(dataset.classes, shares, strict=True))
        write_csv(folder / TRANSITION, ("true class, by given label", *dataset.classes), rows)
