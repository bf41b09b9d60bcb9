"""The noise behind given labels, from predictions that did not learn from them.

Only each sample's likeliest classes are kept, so memory does not grow with samples × classes.
docs/probe.md gives the reasons for each step.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.posterior import PSEUDO_COUNTS, normalised, smoothed

CANDIDATES = 12  # classes for each sample, its given label among them
ANCHORS = 0.25  # the most confident share of each predicted class
SAMPLED = 10_000  # samples that settle the scale of the logits
SCALES = [1.25**step for step in range(12)]
MOST_SHARPENING = 0.7
AMPLE_CLASS = 300  # samples, from which on a head is sharpened in full
SMALL_CLASS = 30
WIDEST_USEFUL = 0.25
AT_CHANCE = "the features are too weak, and predict the labels no better than chance"


class NoiseEstimate(NamedTuple):
    candidates: Tensor  # (sample, candidate) classes, with the given label first
    beliefs: Tensor  # P(candidate is true | image, given label)
    transition: Tensor
    interval: tuple[float, float]  # of the share of wrong labels
    caution: str | None  # why the estimate cannot be trusted


class Shortlist(NamedTuple):
    classes: Tensor
    logits: Tensor  # as log-probabilities


def shortlist(logits: Tensor, labels: Tensor) -> Shortlist:
    logits, given = logits.log_softmax(1), labels[:, None]
    count = min(CANDIDATES, logits.shape[1]) - 1
    classes = torch.cat([given, logits.scatter(1, given, -math.inf).topk(count).indices], 1)
    return Shortlist(classes, logits.gather(1, classes))


def counts_of(cells: Tensor, weights: Tensor, classes: int) -> Tensor:
    counts = weights.new_zeros(classes * classes).index_add_(0, cells.flatten(), weights.flatten())
    return counts.view(classes, classes)


def ranks_within(labels: Tensor, order: Tensor) -> Tensor:
    """Each sample's place among those of its label, when all are taken in `order`."""
    order, sizes = order[labels[order].argsort(stable=True)], labels.bincount()
    return order.argsort() - (sizes.cumsum(0) - sizes)[labels]


def anchors_of(predicted: Tensor, confidence: Tensor) -> Tensor:
    """The most confident samples, taken from each class so that noisy classes have some too."""
    rank = ranks_within(predicted, confidence.argsort(descending=True, stable=True))
    return (rank < ANCHORS * predicted.bincount()[predicted]).nonzero()[:, 0]


def beliefs_given(short: Shortlist, scale: float, transition: Tensor) -> tuple[Tensor, Tensor]:
    """A few rounds of EM, in which no sample counts as evidence for its own kind of mistake."""
    classes, cells = len(transition), short.classes * len(transition) + short.classes[:, :1]
    predictions = (short.logits * scale).softmax(1)
    beliefs = normalised(predictions * transition.flatten()[cells])
    for _ in range(3):
        counts = counts_of(cells, beliefs, classes)
        kept = (counts.trace() + 1) / (len(cells) + 2)
        usual = ((1 - kept) / (classes - 1)).repeat(cells.shape[1])
        usual[0] = kept
        others = (counts.flatten()[cells] - beliefs).clamp_min(0) + PSEUDO_COUNTS * usual
        chance = others / (counts.sum(1)[short.classes] - beliefs + PSEUDO_COUNTS)
        beliefs = normalised(predictions * chance)
    return beliefs, smoothed(counts_of(cells, beliefs, classes))


def margin(rate: float, samples: int) -> float:
    """Two standard errors."""
    return 2 * math.sqrt((rate * (1 - rate) + 1 / samples) / samples)


def estimate_from(blocks: Iterable[Tensor], labels: Tensor, classes: int) -> NoiseEstimate:
    """`blocks` are the held-out logits of all samples, in order."""
    total, stride = len(labels), math.ceil(len(labels) / SAMPLED)
    shorts, sampled, start = [], [], 0
    for logits in blocks:
        shorts.append(shortlist(logits, labels[start : start + len(logits)]))
        sampled.append(logits[-start % stride :: stride].clone())
        start += len(logits)
    short, sample = Shortlist(*map(torch.cat, zip(*shorts, strict=True))), torch.cat(sampled)

    # The classifier's mistakes look like wrong labels, so the noise level is measured only on its
    # most confident samples.
    confidence, place = short.logits.max(1)
    predicted, differs = short.classes.gather(1, place[:, None])[:, 0], (place > 0).float()
    anchors = anchors_of(predicted, confidence)
    anchored, disagreement = float(differs[anchors].mean()), float(differs.mean())
    # A few anchors that are all right do not show that there is no noise.
    real = min(1, (anchored + 1 / len(anchors)) / max(disagreement, 1e-6))
    pattern = smoothed(counts_of(predicted * classes + labels, torch.ones_like(differs), classes))
    transition = torch.eye(classes, device=labels.device).lerp(pattern, real)

    # A classifier trained on noisy labels is underconfident, so we fit a temperature.
    explained = transition.T[labels[::stride]]
    likelihoods = [((sample * s).softmax(1) * explained).sum(1).log().mean() for s in SCALES]
    scale = SCALES[int(torch.stack(likelihoods).argmax())]
    mean_confidence = float((sample * scale).softmax(1).amax(1).mean())

    # Annotators mostly err on ambiguous images, and the fitted temperature mistakes those errors
    # for uncertainty in the classifier. So if there is noise and the classifier is usually
    # confident, we sharpen it further, which attributes more of the disagreements to the labels.
    sizes = labels.bincount()
    usual_size = int(sizes[sizes > 0].cpu().median())
    trust = min(1, max(0, 10 * (mean_confidence - 0.8))) * min(1, usual_size / AMPLE_CLASS)
    sharper = 1 + trust * min(MOST_SHARPENING, 1.3 * real)
    beliefs, estimated = beliefs_given(short, scale * sharper, transition)

    rate = 1 - float(beliefs[:, 0].mean())
    harshest = 1 - float(beliefs_given(short, 2 * scale, transition)[0][:, 0].mean())
    # Even among the anchors, some of what looks like noise is the head's own error.
    least = anchored - ANCHORS * max(0, disagreement - anchored) - margin(anchored, len(anchors))
    low = min(least, rate - margin(rate, total))
    # The classifier agrees with some wrong labels, about as often as it is uncertain.
    high = max(rate, harshest) + rate * (1 - mean_confidence) + margin(rate, total)
    chance = float(sizes[predicted.clamp_max(len(sizes) - 1)].float().mean()) / total
    caution = None
    if 1 - disagreement < chance + 0.1 * min(chance, 1 - chance) + margin(chance, total):
        caution = AT_CHANCE
    elif usual_size < SMALL_CLASS:
        caution = f"the classes are too small, with about {usual_size} distinct images each"
    elif high - low > WIDEST_USEFUL:
        caution = "the features are too weak to tell these classes apart"
    interval = 0.0 if caution else max(0.0, low), min(1.0, high)
    return NoiseEstimate(short.classes, beliefs, estimated, interval, caution)
