"""How much an image resembles its nearest class, which tells the off-topic ones.

Strays come in clusters and so have close neighbours. They are still far from every class's mean.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_modules.judging.neighbours import ranks_within

BLOCK = 4096
TRIMMED = 0.25  # the least typical share, which is left out of the means
LEAST_TYPICAL = 0.18  # of the median typicality
FARTHER = 4  # times the median cosine distance
MOST_STRAYS = 0.2  # With more, the cosines do not measure resemblance in these features.


def centred(sums: Tensor) -> Tensor:
    """Unit rows with a mean of zero. After a ReLU, all cosines would otherwise crowd near 1."""
    return normalize(sums - sums.mean(1, keepdim=True))


class ClassMeans(NamedTuple):
    directions: Tensor  # (class, feature)
    threshold: float  # An image that is less typical than this is off topic.

    def typicality(self, features: Tensor) -> Tensor:
        """The cosine with the nearest class's mean."""
        directions = self.directions.to(features).T
        return torch.cat(
            [(normalize(block) @ directions).amax(1) for block in features.split(BLOCK)]
        )


def threshold_for(typicalities: Tensor) -> float:
    median = max(0, float(typicalities.median()))
    # Scans or digits all resemble each other, and there even a stray has much in common with them.
    in_narrow_set = min(median / 2, 1 - FARTHER * (1 - median))
    threshold = max(LEAST_TYPICAL * median, in_narrow_set)
    return threshold if (typicalities < threshold).float().mean() <= MOST_STRAYS else -1


def fit_class_means(
    features: Tensor, labels: Tensor, suggested: Tensor, classes: int
) -> tuple[ClassMeans, Tensor]:
    """The means, and each sample's typicality by means that leave it out.

    Only upheld labels count. Suggested ones would gather similar strays in one class.
    """
    blocks, upheld = torch.arange(len(labels)).split(BLOCK), labels == suggested
    kept, scores = upheld.float()[:, None], torch.empty(len(labels))
    for last in (False, True):
        sums = torch.zeros(classes, features.shape[1])
        for rows in blocks:
            sums.index_add_(0, labels[rows], normalize(features[rows]) * kept[rows])
        for rows in blocks:
            unit = normalize(features[rows])
            cosines = (unit * centred(sums[labels[rows]] - unit * kept[rows])).sum(1, keepdim=True)
            if last:
                cosines = (unit @ centred(sums).T).scatter(1, labels[rows, None], cosines)
            scores[rows] = cosines.amax(1)
        if not last:
            # Class by class, so that a varied class is not trimmed away.
            groups = labels.where(upheld, classes)
            rank = ranks_within(groups, scores.argsort())
            kept[rank < (TRIMMED * groups.bincount()[groups]).floor()] = 0
    return ClassMeans(centred(sums), threshold_for(scores)), scores
