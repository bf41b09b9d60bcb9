"""Folds for cross-validation."""

import numpy as np


def stratified_group_folds(
    groups: np.ndarray | None, labels: np.ndarray, count: int, draws: np.random.Generator
) -> np.ndarray:
    """A fold for each sample. Whole groups are shuffled, then dealt out in turn, class by class.

    scikit-learn's StratifiedGroupKFold gives other folds, and loops over the groups in Python.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    order = draws.permutation(len(firsts))
    return order[labels[firsts][order].argsort(kind="stable")].argsort()[numbers] % count
