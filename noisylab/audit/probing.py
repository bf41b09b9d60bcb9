"""Judging labels by a method's verdict, on features that are at hand."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from datamodules.copies.links import Copies
from datamodules.dataset import Split
from datamodules.holdout import units_of
from lightning_modules.method import Method, Verdict
from lightning_modules.posterior import posterior
from noisylab.audit.verdicts import Opinion, Part, Verdicts, counted_transition
from noisylab.errors import UserError
from noisylab.models.typicality import BLOCK, ClassMeans, fit_class_means
from noisylab.run.features.stage import FeatureStage, feature_matrix
from noisylab.run.fit import Fit

Judge = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def units_across(splits: list[Split], copies: np.ndarray) -> np.ndarray:
    """A number for each sample of all splits, which it shares with its copies and its group."""
    groups = [split.groups for split in splits if split.groups is not None]
    rows = np.arange(len(copies))
    units = units_of(Split(rows, rows, rows, None, np.hstack(groups) if groups else None, copies))
    assert units is not None
    return units


def judge_of(method: Method, verdict: Verdict, train: Split, classes: int) -> Judge:
    """The verdict's judge, or else Bayes' rule on the method's predictions."""
    if verdict.judge:
        return verdict.judge
    transition = counted_transition(verdict.suggested.numpy(), train.labels, classes)

    def judge(features: Tensor, labels: Tensor, related: Tensor) -> tuple[Tensor, Tensor]:
        logits = method(features) / len(method.deployed)
        return posterior(logits.softmax(1), labels, transition), logits

    return judge


@torch.no_grad()
def opinion_of(method: Method, judge: Judge, split: Split, related: np.ndarray) -> Opinion:
    """`related` is the training row that each sample is a copy or a group-mate of, or -1."""
    features, labels = feature_matrix(split), torch.from_numpy(split.labels)
    blocks, mates = torch.arange(len(split)).split(BLOCK), torch.from_numpy(related)
    opinion = Opinion.of(
        (*judge(features[rows], labels[rows], mates[rows]), labels[rows]) for rows in blocks
    )
    # Accuracy is that of the saved model, whatever it has seen.
    predicted = torch.cat([method(features[rows]).argmax(1) for rows in blocks])
    return opinion._replace(predicted=predicted.numpy())


def judge_features(stage: FeatureStage, copies: Copies) -> tuple[Verdicts, Method, ClassMeans]:
    """Only the training labels train anything."""
    features, classes = stage.features, len(stage.features.classes)
    splits, count = features.splits, len(features.train)
    units = units_across(list(splits.values()), copies.groups)
    train = replace(features.train, copies=copies.groups[:count], groups=units[:count])
    fit = Fit(stage.with_features(replace(features, train=train, val=None, test=None)))
    with fit.running():
        fit.train()
    method = fit.method.cpu().eval()
    if (verdict := method.checked_verdict()) is None:
        raise UserError(f"The {stage.config.method.name} method gives no verdict on labels.")

    judge, training_row = judge_of(method, verdict, train, classes), np.full(units.max() + 1, -1)
    training_row[units[:count]] = np.arange(count)
    means, typicality = fit_class_means(feature_matrix(train), verdict.suggested, classes)
    parts, start = [], 0
    for name, split in splits.items():
        opinion = opinion_of(method, judge, split, training_row[units[start : start + len(split)]])
        if name == "train":
            clean = verdict.clean_probability.nanmean(0).numpy()
            opinion = opinion._replace(clean=clean, suggested=verdict.suggested.numpy())
        else:
            typicality = means.typicality(feature_matrix(split))
        parts.append(Part(name, stage.data.dataset.splits[name], opinion, typicality.numpy()))
        start += len(split)
    return Verdicts(parts, means.threshold, verdict.interval, verdict.caution), method, means
