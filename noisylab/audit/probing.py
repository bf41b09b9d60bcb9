"""Judging labels by the probe method, on features that are at hand."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from datamodules.copies.links import Copies
from datamodules.dataset import Dataset, Split
from datamodules.holdout import units_of
from lightning_modules.networks import FeatureClassifier
from noisylab.audit.verdicts import Opinion, Part, Verdicts
from noisylab.config.schema import Config
from noisylab.models.typicality import BLOCK, ClassMeans, fit_class_means
from noisylab.run.assembly import create_datamodule, method_with
from noisylab.run.features.frozen import rows_of
from noisylab.run.trainer import create_trainer


def units_across(splits: list[Split], copies: np.ndarray) -> np.ndarray:
    """A number for each sample of all splits, which it shares with its copies and its group."""
    groups = [split.groups for split in splits if split.groups is not None]
    rows = np.arange(len(copies))
    units = units_of(Split(rows, rows, rows, None, np.hstack(groups) if groups else None, copies))
    assert units is not None
    return units


@torch.no_grad()
def opinion_of(probe: Any, split: Split, folds: np.ndarray) -> Opinion:
    """By the head that left out each sample's fold; by all heads where that is -1."""
    features, labels = rows_of(split), torch.from_numpy(split.labels)
    blocks = torch.arange(len(split)).split(BLOCK)
    own = torch.from_numpy(folds)
    unseen = ((probe.logits(features[rows], own[rows]), labels[rows]) for rows in blocks)
    opinion = Opinion.of(unseen, probe.transition)
    # Accuracy is that of the saved model, whatever it has seen.
    predicted = torch.cat([probe.network(features[rows]).argmax(1) for rows in blocks])
    return opinion._replace(predicted=predicted.numpy())


def judge_features(
    config: Config, dataset: Dataset, features: Dataset, copies: Copies
) -> tuple[Verdicts, FeatureClassifier, ClassMeans]:
    """`features` is `dataset` with features for images. Only its training labels train anything."""
    splits, pictures, count = features.splits, copies.groups, len(features.train)
    units = units_across(list(splits.values()), pictures)
    train = replace(features.train, copies=pictures[:count], groups=units[:count])
    head = FeatureClassifier(rows_of(train), len(dataset.classes))
    probe: Any = method_with(config, [head])
    datamodule = create_datamodule(config, replace(features, train=train, val=None, test=None))
    create_trainer(config, "32-true", []).fit(probe, datamodule)
    verdict = probe.cpu().verdict()

    fold_of = np.full(units.max() + 1, -1)
    fold_of[units[:count]] = probe.folds.numpy()
    means, typicality = fit_class_means(rows_of(train), verdict.suggested, len(dataset.classes))
    parts, start = [], 0
    for name, split in splits.items():
        opinion = opinion_of(probe, split, fold_of[units[start : start + len(split)]])
        if name == "train":
            clean, suggested = verdict.clean_probability[0].numpy(), verdict.suggested.numpy()
            opinion = opinion._replace(clean=clean, suggested=suggested)
        else:
            typicality = means.typicality(rows_of(split))
        parts.append(Part(name, dataset.splits[name], opinion, typicality.numpy()))
        start += len(split)
    return Verdicts(parts, means.threshold, verdict.interval, verdict.caution), head, means
