"""The probe's time and memory on generated features, with a fifth of the labels wrong."""

import resource
import time

import numpy as np
import typer
from sklearn.metrics import f1_score

from noisylab.audit import audit


def main(samples: int = 50_000, classes: int = 100, width: int = 384):
    draws = np.random.default_rng(0)
    true, centres = draws.integers(classes, size=samples), draws.normal(0, 0.25, (classes, width))
    features = draws.standard_normal((samples, width), np.float32)
    for start in range(0, samples, 10_000):
        features[start : start + 10_000] += centres[true[start : start + 10_000]]
    given = np.where(draws.random(samples) < 0.2, draws.permutation(true), true)
    start = time.process_time()
    table = audit(features, given).sort_index()
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{samples:,} × {classes:,}: {seconds:.0f} core-seconds, {peak / 2**20:.1f} GiB, "
        f"F1 {f1_score(given != true, table['flagged']):.3f}"
    )


if __name__ == "__main__":
    typer.run(main)
