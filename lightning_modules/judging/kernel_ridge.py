"""Cross-validated kernel ridge regression from features to class probabilities.

The kernel is approximated through landmarks (Nyström), so the cost grows in step with the samples.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

BLOCK = 2048
LANDMARKS = 1500
JITTER = 1e-4  # keeps the landmarks' kernel matrix positive definite
PENALTIES = torch.logspace(-2, 2, 13)
# The evidence is greatest for a fit that also follows wrong labels a little, so it is exceeded.
PENALTY_FACTOR = 4


def standardisation(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean, and the factor that gives it unit variance, or 0 if it is constant."""
    deviation, mean = torch.std_mean(features, 0, correction=0)
    return mean, (1 / deviation).where(deviation > 1e-6 * mean.abs(), 0)


def directions(features: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """Standardised columns, as unit rows. The extra column keeps a short row's length known."""
    return normalize(pad((features - centre) * scale, (0, 1), value=1))


class Targets(NamedTuple):
    """Class probabilities, of which each sample lists only a few. Both are (sample, entry)."""

    classes: Tensor
    probabilities: Tensor

    def dense(self, rows: Tensor, classes: int) -> Tensor:
        zeros = torch.zeros(len(rows), classes)
        return zeros.scatter_add_(1, self.classes[rows], self.probabilities[rows])

    def sums_by_class(self, rows: Tensor, values: Tensor, classes: int) -> Tensor:
        """`dense(rows).T @ values`, without multiplying its zeros."""
        listed = self.classes[rows].flatten()
        order, sizes = listed.argsort(stable=True), listed.bincount(minlength=classes)
        weights = self.probabilities[rows].flatten()[order]
        samples, starts = order // self.classes.shape[1], sizes.cumsum(0) - sizes
        return embedding_bag(samples, values, starts, mode="sum", per_sample_weights=weights)


class KernelRidge:
    """One model for each fold, which is fitted without that fold. Fold -1 is their mean."""

    def __init__(self, features: Tensor, folds: Tensor, landmarks: Tensor) -> None:
        """`landmarks` are rows of `features`."""
        self.features, self.folds, self.fold_count = features, folds, int(folds.max()) + 1
        self.centre, self.scale = standardisation(features)
        self.landmarks = directions(features[landmarks], self.centre, self.scale)
        self.kernel_mean = torch.zeros(len(landmarks))
        among_landmarks = self.kernel(features[landmarks]).double()
        identity = torch.eye(len(landmarks))
        factor = torch.linalg.cholesky(among_landmarks + JITTER * identity)
        self.whitening = torch.linalg.solve_triangular(factor, identity.double(), upper=False)
        self.whitening = self.whitening.float()
        totals = [self.kernel(block).sum(0) for block in features.split(BLOCK)]
        self.kernel_mean = torch.stack(totals).sum(0) / len(features)
        self.grams = torch.zeros(self.fold_count, len(landmarks), len(landmarks))
        for fold, rows in self.blocks(folds):
            basis = self.kernel(features[rows]) @ self.whitening.T
            self.grams[fold].addmm_(basis.T, basis)
        self.gram = self.grams.sum(0)
        eigenvalues, self.eigenvectors = torch.linalg.eigh(self.gram)
        self.eigenvalues = eigenvalues.clamp_min(0)

    def kernel(self, features: Tensor) -> Tensor:
        cosines = directions(features, self.centre, self.scale) @ self.landmarks.T
        return cosines.sub_(1).exp_().sub_(self.kernel_mean)

    @staticmethod
    def blocks(folds: Tensor) -> Iterator[tuple[int, Tensor]]:
        for fold in folds.unique().tolist():
            for rows in (folds == fold).nonzero()[:, 0].split(BLOCK):
                yield fold, rows

    def fit(self, targets: Targets, classes: int) -> None:
        samples = len(self.features)
        shares = targets.classes.flatten().bincount(targets.probabilities.flatten(), classes)
        shares /= samples
        moments = torch.zeros(self.fold_count, classes, len(self.landmarks))
        for fold, rows in self.blocks(self.folds):
            kernel = self.kernel(self.features[rows])
            moments[fold] += targets.sums_by_class(rows, kernel, classes)
            moments[fold] -= shares[:, None] * kernel.sum(0)
        moments = self.whitening @ moments.mT
        total = moments.sum(0)
        variation = targets.probabilities.square().sum() - samples * shares.square().sum()
        penalty = PENALTY_FACTOR * self.likeliest_penalty(total, variation)
        penalised = self.gram + penalty * torch.eye(len(self.gram))
        weights = [
            self.whitening.T @ (total - moment).cholesky_solve(torch.linalg.cholesky(penalised - g))
            for moment, g in zip(moments, self.grams, strict=True)
        ]
        self.weights = [*weights, torch.stack(weights).mean(0)]

    def likeliest_penalty(self, moments: Tensor, variation: Tensor) -> Tensor:
        """The penalty with the greatest marginal likelihood, as a Gaussian process has it."""
        projected = (self.eigenvectors.T @ moments).square().sum(1)
        residual = variation - (projected / (self.eigenvalues + PENALTIES[:, None])).sum(1)
        complexity = (self.eigenvalues / PENALTIES[:, None]).log1p().sum(1)
        return PENALTIES[
            (len(self.features) * residual.clamp_min(1e-6).log() + complexity).argmin()
        ]

    def predictions(self, features: Tensor, folds: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of rows, and their class probabilities less the classes' shares."""
        for fold, rows in self.blocks(folds):
            yield rows, self.kernel(features[rows]) @ self.weights[fold]
