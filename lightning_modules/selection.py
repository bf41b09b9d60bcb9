"""DivideMix's small-loss selection: a two-component Gaussian mixture over per-sample losses."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController
from torch import Tensor

THREADS = ThreadpoolController()


class Mixture(NamedTuple):
    clean_probability: np.ndarray
    clean_mean: float
    noisy_mean: float


def min_max_scaled(losses: Tensor) -> Tensor:
    """Losses stretched over [0, 1]; all zero if they are constant."""
    low, high = losses.aminmax()
    return (losses - low) / (high - low).clamp_min(1e-30)


def fit_mixture(losses: np.ndarray, seed: int) -> Mixture:
    """Constant losses tell nothing apart, so every label is then kept."""
    if np.ptp(losses) == 0:
        return Mixture(np.ones(len(losses)), float(losses[0]), float(losses[0]))
    column = losses.astype(np.float64)[:, None]
    mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=seed)
    # One thread is quicker on data of one dimension, and k-means then sums in a fixed order.
    with warnings.catch_warnings(), THREADS.limit(limits=1):
        # DivideMix stops after ten iterations, whether or not the fit has converged.
        warnings.simplefilter("ignore", ConvergenceWarning)
        posterior = mixture.fit(column).predict_proba(column)
    means = mixture.means_[:, 0]
    return Mixture(posterior[:, means.argmin()], means.min(), means.max())
