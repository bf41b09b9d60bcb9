"""Nearest neighbours by cosine, from an index, so that no step compares all pairs."""

from typing import Any

import numpy as np
import torch
from usearch.index import Index


def nearest(vectors: np.ndarray, count: int) -> np.ndarray:
    """The `count` nearest other rows of each row, nearest first.

    If the index finds fewer, the row's own number fills the remaining places.
    """
    rows, count = np.arange(len(vectors)), min(count, len(vectors) - 1)
    if count < 1:
        return np.empty((len(vectors), 0), int)
    vectors = np.ascontiguousarray(vectors, np.float32)
    index = Index(
        ndim=vectors.shape[1], metric="cos", dtype="f32", expansion_add=48, expansion_search=48
    )
    index.add(rows, vectors, threads=1)  # With more threads, every build would differ.
    found: Any = index.search(vectors, count + 1, threads=torch.get_num_threads())
    keys = np.where(np.arange(count + 1) < found.counts[:, None], found.keys, rows[:, None])
    self_last = (keys == rows[:, None]).argsort(1, kind="stable")
    return np.take_along_axis(keys, self_last, 1)[:, :count].astype(int)
