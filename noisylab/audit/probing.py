"""Judging labels by a method's verdict, on features that are at hand."""

from dataclasses import replace

import numpy as np
import torch

from datamodules.copies.links import Copies
from datamodules.dataset import NO_CLASS, Split
from datamodules.holdout import units_of
from lightning_modules.method import Method, Verdict
from noisylab.audit.shift import is_shifted
from noisylab.audit.verdicts import Opinion, Part, Verdicts, counted_transition
from noisylab.audit.votes import with_votes
from noisylab.errors import UserError
from noisylab.models.typicality import BLOCK, ClassMeans, fit_class_means
from noisylab.run.features.stage import FeatureStage, feature_matrix
from noisylab.run.fit import Fit


def with_related_grouped(splits: dict[str, Split], copies: Copies) -> dict[str, Split]:
    """The splits, with one group for a sample and its copies and group-mates in any of them."""
    groups = [split.groups for split in splits.values() if split.groups is not None]
    pictures, rows = copies.groups, np.arange(len(copies.contents))
    units = units_of(Split(rows, rows, rows, None, np.hstack(groups) if groups else None, pictures))
    assert units is not None
    by_split = np.split(rows, np.cumsum(list(map(len, splits.values())))[:-1])
    return {
        name: replace(split, groups=units[part], copies=pictures[part])
        for (name, split), part in zip(splits.items(), by_split, strict=True)
    }


def related_rows(train: Split, split: Split) -> np.ndarray:
    """For each sample, a training row of its group, or -1."""
    assert train.groups is not None and split.groups is not None
    rows = np.full(max(train.groups.max(), split.groups.max()) + 1, -1)
    rows[train.groups] = np.arange(len(train))
    return rows[split.groups]


def fitted_method(stage: FeatureStage, train: Split) -> tuple[Method, Verdict]:
    """Only the training labels train anything."""
    fit = Fit(
        stage.with_features(
            replace(stage.features, train=train, val=None, test=None, unlabelled=None)
        )
    )
    with fit.running():
        fit.train()
    method = fit.method.cpu().eval()
    if (verdict := method.checked_verdict()) is None:
        raise UserError(f"The {stage.config.method.name} method gives no verdict on labels.")
    return method, verdict


@torch.no_grad()
def opinion_of(method: Method, verdict: Verdict, train: Split, split: Split) -> Opinion:
    """A method whose verdict has no `judge` judges the other splits by Bayes' rule."""
    features, labels = feature_matrix(split), torch.from_numpy(split.labels)
    if split.labels.max() == NO_CLASS:
        predicted = torch.cat([method(block).argmax(1) for block in features.split(BLOCK)])
        return Opinion.without_judging(predicted.numpy())
    transition = counted_transition(verdict.suggested.numpy(), train.labels, method.num_classes)
    logits = (method(block) / len(method.deployed) for block in features.split(BLOCK))
    opinion = Opinion.of(zip(logits, labels.split(BLOCK), strict=True), transition)
    if split is train:
        known = verdict.predicted
        held_out = np.full(len(train), NO_CLASS) if known is None else known.numpy()
        opinion = opinion._replace(held_out=held_out)
    elif verdict.judge:
        verdict = verdict.judge(features, labels, torch.from_numpy(related_rows(train, split)))
    else:
        return opinion
    clean = verdict.clean_probability.nanmean(0).numpy()
    return opinion._replace(clean=clean, suggested=verdict.suggested.numpy())


def judge_features(stage: FeatureStage, copies: Copies) -> tuple[Verdicts, Method, ClassMeans]:
    splits = with_related_grouped(stage.features.parts, copies)
    method, verdict = fitted_method(stage, train := splits["train"])
    means, of_train = fit_class_means(
        feature_matrix(train), torch.from_numpy(train.labels), verdict.suggested, method.num_classes
    )
    # Wrong training labels would put other classes into the sample that a split is compared with.
    corrected, parts = train.relabelled(verdict.suggested.numpy()), []
    for name, split in splits.items():
        typicality = of_train if split is train else means.typicality(feature_matrix(split))
        opinion = opinion_of(method, verdict, train, split)
        evaluated = name in ("val", "test")
        shifted = evaluated and is_shifted(corrected, split.relabelled(opinion.suggested))
        images = stage.data.dataset.parts[name]
        parts.append(Part(name, images, opinion, typicality.numpy(), shifted))
    details = verdict.interval, verdict.caution, verdict.inseparable
    verdicts = Verdicts(parts, means.threshold, *details)
    if stage.features.votes and verdict.predict:
        related = [related_rows(train, split) for split in splits.values()]
        verdicts = with_votes(verdicts, stage.features, verdict.predict, related)
    return verdicts, method, means
