"""Verdicts on images that several annotators have labelled, and each annotator's error rate."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from datamodules.dataset import NO_CLASS, Dataset
from lightning_modules.judging.annotators import Votes, combined_beliefs
from lightning_modules.judging.noise_model import CANDIDATES
from noisylab.audit.verdicts import Annotator, Opinion, Verdicts
from noisylab.models.typicality import BLOCK
from noisylab.run.features.stage import feature_matrix

Predict = Callable[[Tensor, Tensor], Tensor]


def votes_in(features: Dataset) -> tuple[Votes, list[str]]:
    """Samples are numbered across all parts. A label that never won a majority is `NO_CLASS`."""
    assert features.votes is not None
    numbers = {name: number for number, name in enumerate(features.classes)}
    ids = np.hstack([split.ids for split in features.parts.values()]).tolist()
    names: dict[str, int] = {}
    rows = [
        (sample, names.setdefault(annotator, len(names)), numbers.get(label, NO_CLASS))
        for sample, id_ in enumerate(ids)
        for annotator, label in features.votes[id_]
    ]
    return Votes(*torch.tensor(rows).T), list(names)


def held_out_predictions(
    features: Dataset, predict: Predict, related: list[np.ndarray]
) -> Iterator[Tensor]:
    for split, rows in zip(features.parts.values(), related, strict=True):
        yield from map(
            predict, feature_matrix(split).split(BLOCK), torch.from_numpy(rows).split(BLOCK)
        )


def shortlists(blocks: Iterator[Tensor], votes: Votes) -> tuple[Tensor, Tensor]:
    """Each sample's most voted and then likeliest classes, with their probabilities."""
    start, parts = 0, []
    for block in blocks:
        inside = (votes.samples >= start) & (votes.samples < start + len(block))
        cells = votes.samples[inside] - start, votes.labels[inside]
        priority = block.index_put(cells, torch.tensor(1.0), accumulate=True)
        candidates = priority.topk(min(CANDIDATES, block.shape[1])).indices
        parts.append((candidates, block.gather(1, candidates)))
        start += len(block)
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def with_votes(
    verdicts: Verdicts, features: Dataset, predict: Predict, related: list[np.ndarray]
) -> Verdicts:
    """An image with a single vote keeps its verdict, since that vote is its label."""
    every, names = votes_in(features)
    votes = Votes(*(column[every.labels != NO_CLASS] for column in every))
    candidates, predictions = shortlists(held_out_predictions(features, predict, related), votes)
    beliefs = combined_beliefs(votes, candidates, predictions, len(features.classes))

    parts = verdicts.parts
    given = torch.from_numpy(np.hstack([part.split.labels for part in parts]))
    old = Opinion(*map(np.hstack, zip(*(part.opinion for part in parts), strict=True)))
    several = votes.samples.bincount(minlength=len(given)).numpy() > 1
    several &= ~np.isnan(old.clean)
    clean = np.where(several, (beliefs * (candidates == given[:, None])).sum(1), old.clean)
    likeliest = candidates.gather(1, beliefs.argmax(1, keepdim=True))[:, 0]
    suggested = np.where(several, likeliest, old.suggested)

    right = (beliefs[every.samples] * (candidates[every.samples] == every.labels[:, None])).sum(1)
    is_given = (every.labels == given[every.samples]).numpy()
    wrong = 1 - np.where(is_given, np.nan_to_num(clean, nan=1)[every.samples], right)
    counts = np.bincount(every.annotators)
    rates = (np.bincount(every.annotators, wrong) / counts).round(4).tolist()
    annotators = sorted(map(Annotator, names, counts.tolist(), rates), key=lambda a: -a[2])

    ends = np.cumsum([len(part.split) for part in parts])[:-1]
    by_part = zip(parts, np.split(clean, ends), np.split(suggested, ends), strict=True)
    parts = [p._replace(opinion=p.opinion._replace(clean=c, suggested=s)) for p, c, s in by_part]
    interval = None if several.any() else verdicts.interval
    return verdicts._replace(parts=parts, interval=interval, annotators=annotators)
