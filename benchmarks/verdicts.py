"""The wrong labels that are left once all advice is accepted, beside cleanlab's.

It needs the `bench` extra. Seeds 0 and 1 were used to design the estimator, so report on others.
"""

from functools import cache, partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from cleanlab.filter import find_label_issues

from benchmarks.audit import FILTERS, held_out_probabilities
from benchmarks.common import header, line
from benchmarks.regimes import HUMAN, Source, named_regimes, random_regime
from noisylab.audit import audit
from noisylab.config.loading import load
from noisylab.output.console import console
from noisylab.run.features.stage import FeatureStage, feature_matrix
from noisylab.run.resolution import load_run

SETTINGS = {
    "flowers": ("data.name=folder", "data.root={root}/flowers/train"),
    "mnist": ("data.name=mnist", "data.root={root}", "data.subset=3000", "data.test_subset=10"),
    "cifar10": ("data.name=cifar10", "data.root={root}"),
    "cifar100": ("data.name=cifar100", "data.root={root}"),
}


def loaded(root, name, *noise):
    settings = [setting.format(root=root) for setting in SETTINGS[name]]
    return load_run(load("probe.yaml", [*settings, *noise]), auditing=True)


@cache
def source(root, name):
    config, data = loaded(root, name, "noise.kind=none")
    train = FeatureStage.extracted(config, data).features.train
    human = {}
    for variant in HUMAN if name == "cifar10" else ():
        _, noisy = loaded(root, name, "noise.kind=human", f"noise.variant={variant}")
        human[variant] = noisy.dataset.train.labels
    return Source(feature_matrix(train).numpy(), train.labels, human)


def shares_wrong(regime):
    """Before any advice; after ours; after cleanlab's; and after that of its best filter."""
    _, given = np.unique(regime.given, return_inverse=True)
    names, probabilities = np.unique(regime.given), held_out_probabilities(regime.features, given)
    ours = audit(regime.features, regime.given).sort_index()["suggested_label"].to_numpy()
    flagged = (find_label_issues(given, probabilities, filter_by=f, n_jobs=1) for f in FILTERS)
    theirs = [names[np.where(rows, probabilities.argmax(1), given)] for rows in flagged]
    before, after, *others = (
        (labels != regime.true).mean() for labels in (regime.given, ours, *theirs)
    )
    return before, after, others[0], min(others)


def table(regimes):
    header("Regime", "Wrong", "noisylab", "cleanlab", "Its best filter")
    rows = []
    for regime in regimes:
        rows.append(shares_wrong(regime))
        line(regime.title, *(f"{100 * share:.1f}" for share in rows[-1]))
    before, after = np.array(rows)[:, :1], np.array(rows)[:, 1:]
    noisy = before[:, 0] > 0
    line("Share left", "", *(f"{x:.2f}" for x in (after[noisy] / before[noisy]).mean(0)))
    line("Noisy regimes made worse", noisy.sum(), *(after > before)[noisy].sum(0))
    line("Most flagged in a clean set", "", *(f"{100 * x:.1f}" for x in after[~noisy].max(0)))


def main(
    root: Path,
    seed: int = 3,
    random: Annotated[int, typer.Option(help="Draw this many, in place of the named ones.")] = 0,
):
    """ROOT holds MNIST, CIFAR, CIFAR-N, and class folders of photos in flowers/train."""
    console.quiet, sources = True, partial(source, root)
    drawn = (random_regime(sources, seed, number) for number in range(random))
    table(drawn if random else named_regimes(sources, seed))


if __name__ == "__main__":
    typer.run(main)
