"""How often similar images get different predictions, which tells how often those are wrong.

No label is read here, so wrong labels cannot distort it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.judging.kernel_ridge import BLOCK, KernelRidge

NEIGHBOURS = 10
LEAST_DISTANCE = 0.65  # of the mean distance to the images of the same predicted class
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
        queries, folds = ridge.directions(ridge.features[self.rows]), ridge.folds[self.rows, None]
        classes = predicted[self.rows]
        sums = torch.zeros(int(classes.max()) + 1, queries.shape[1]).index_add_(0, classes, queries)
        usual = ((queries * sums[classes]).sum(1) - 1) / (classes.bincount()[classes] - 1).clamp(1)
        most = 1 - LEAST_DISTANCE * (1 - usual[:, None])
        cosines, nearest = queries[:, :0], folds[:, :0]
        for block in torch.arange(len(predicted)).split(BLOCK):
            found = queries @ ridge.directions(ridge.features[block]).T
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
        usable = (predicted.bincount()[centres] / IMAGES_PER_NEIGHBOUR).clamp_min(1)
        near = torch.arange(neighbours.shape[1]) < usable
        weights = self.weights[:, None] * near / near.sum(1, keepdim=True)
        return pair_counts(centres, predicted[neighbours], classes, weights)
