"""How often similar images get different predictions, which tells how often those are wrong.

No label is read here, so wrong labels cannot distort it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.judging.kernel_ridge import BLOCK, KernelRidge, directions

NEIGHBOURS = 10
LEAST_DISTANCE = 0.65  # of the mean distance to the images of the same predicted class
LEAST_WITHIN = 0.01  # of a column's variance, so that no single column settles all distances
SAMPLED, FEWEST_SAMPLED = 10_000, 20  # in all, and of each label
# In a class with under this many images for each neighbour, the farther ones must be strangers.
IMAGES_PER_NEIGHBOUR = 5


def ranks_within(labels: Tensor, order: Tensor) -> Tensor:
    """Each sample's place among those of its label, when all are taken in `order`."""
    order, sizes = order[labels[order].argsort(stable=True)], labels.bincount()
    return order.argsort() - (sizes.cumsum(0) - sizes)[labels]


def pair_counts(
    first: Tensor, second: Tensor, classes: int, weights: Tensor | None = None
) -> Tensor:
    """A table with a row for each class of `first`, and a column for each class of `second`."""
    cells = (first * classes + second).flatten()
    weights = None if weights is None else weights.flatten()
    return cells.bincount(weights, classes**2).view(classes, classes).float()


def scale_within(features: Tensor, classes: Tensor, scale: Tensor) -> Tensor:
    """Gives columns unit variance within classes, where `scale` gives them that over all rows.

    With `scale` itself, a column that separates the classes would count no more than one of noise.
    """
    sums = torch.zeros(int(classes.max()) + 1, len(scale)).index_add_(0, classes, features)
    residuals = (features - (sums / classes.bincount()[:, None])[classes]) * scale
    return scale / residuals.square().mean(0).clamp_min(LEAST_WITHIN).sqrt()


class Sample(NamedTuple):
    """Some of the rows, among which rare labels are well represented."""

    rows: Tensor
    weights: Tensor  # how many rows each stands for

    @classmethod
    def of(cls, labels: Tensor, order: Tensor) -> "Sample":
        """`order` is a random order of all rows."""
        ranks, sizes = ranks_within(labels, order), labels.bincount()
        quota = max(FEWEST_SAMPLED, int((ranks.bincount().cumsum(0) <= SAMPLED).sum()))
        rows = (ranks < quota).nonzero()[:, 0]
        return cls(rows, (sizes / sizes.clamp(1, quota))[labels[rows]])

    def neighbours(self, ridge: KernelRidge, predicted: Tensor) -> Tensor:
        """(sampled row, neighbour): the nearest rows of other folds that are not too near.

        An almost identical image gets the same prediction, right or wrong, and so tells nothing.
        """
        sampled, classes = ridge.features[self.rows], predicted[self.rows]
        scale = scale_within(sampled, classes, ridge.scale)
        queries, folds = directions(sampled, ridge.centre, scale), ridge.folds[self.rows, None]
        sums = torch.zeros(int(classes.max()) + 1, queries.shape[1]).index_add_(0, classes, queries)
        usual = ((queries * sums[classes]).sum(1) - 1) / (classes.bincount()[classes] - 1).clamp(1)
        most = 1 - LEAST_DISTANCE * (1 - usual[:, None])
        cosines, nearest = queries[:, :0], folds[:, :0]
        for block in torch.arange(len(predicted)).split(BLOCK):
            found = queries @ directions(ridge.features[block], ridge.centre, scale).T
            found.masked_fill_((folds == ridge.folds[block]) | (found > most), -2)
            found, places = found.topk(min(NEIGHBOURS, len(block)))
            cosines, nearest = (
                torch.hstack([cosines, found]),
                torch.hstack([nearest, block[places]]),
            )
            cosines, places = cosines.topk(min(NEIGHBOURS, cosines.shape[1]))
            nearest = nearest.gather(1, places)
        return nearest

    def confusions(self, neighbours: Tensor, predicted: Tensor, classes: int) -> Tensor:
        """The images of each predicted class, divided among their neighbours' predicted classes."""
        centres = predicted[self.rows, None].expand_as(neighbours)
        return pair_counts(
            centres, predicted[neighbours], classes, self.shares(neighbours, predicted)
        )

    def shares(self, neighbours: Tensor, predicted: Tensor) -> Tensor:
        """Each sampled row's weight, divided among as many neighbours as its class can supply."""
        usable = predicted.bincount()[predicted[self.rows, None]] / IMAGES_PER_NEIGHBOUR
        near = torch.arange(neighbours.shape[1]) < usable.clamp_min(1)
        return self.weights[:, None] * near / near.sum(1, keepdim=True)
