"""The audit's wrong labels beside cleanlab's, on the same features. It needs the `bench` extra."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks.common import header, line
from noisylab.audit import audit
from noisylab.config.loading import load
from noisylab.output.console import console
from noisylab.run.features.stage import FeatureStage
from noisylab.run.resolution import load_run

FILTERS = ("prune_by_noise_rate", "confident_learning", "predicted_neq_given")
PENALTIES = 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1
WRONG = "noise.include_true_class=false noise.rate="
FLOWERS = "data.name=folder data.root={root}/flowers/train"
CIFAR = "data.root={root} data.name=cifar"
# Each row's settings, and the number of noise seeds that it is averaged over.
ROWS = {
    "Flowers, untouched": (FLOWERS, 1),
    "Flowers, 20%": (f"{FLOWERS} {WRONG}0.2", 5),
    "Flowers, 40%": (f"{FLOWERS} {WRONG}0.4", 5),
    "Flowers 10:1, 20%": (f"{FLOWERS} data.imbalance=10 {WRONG}0.2", 5),
    "CIFAR-100, untouched": (f"{CIFAR}100 noise.kind=none", 1),
    "CIFAR-100, asymmetric 40%": (f"{CIFAR}100 noise.kind=asymmetric", 1),
    "CIFAR-100, symmetric 80%": (f"{CIFAR}100 noise.rate=0.8", 1),
    "CIFAR-10N worst": (f"{CIFAR}10 noise.kind=human", 1),
    "CIFAR-10N aggregate": (f"{CIFAR}10 noise.kind=human noise.variant=aggre_label", 1),
}


def scores(wrong, clean, flagged):
    """AUROC and F1; or, where no label is wrong, the share flagged."""
    if not wrong.any():
        return [flagged.mean()]
    return [roc_auc_score(wrong, -clean), f1_score(wrong, flagged)]


def held_out_probabilities(features, given):
    """By five-fold logistic regression, whose penalty is chosen by held-out likelihood."""
    inputs = (features - features.mean(0)) / features.std(0).mean()
    _, held = next(StratifiedKFold(5, shuffle=True, random_state=0).split(inputs, given))
    held = np.isin(np.arange(len(given)), held)

    def loss(strength):
        model = LogisticRegression(C=strength, max_iter=300).fit(inputs[~held], given[~held])
        return log_loss(given[held], model.predict_proba(inputs[held]), labels=model.classes_)

    model = LogisticRegression(C=min(PENALTIES, key=loss), max_iter=300)
    return cross_val_predict(model, inputs, given, cv=5, method="predict_proba")


def cleanlab_scores(features, given, wrong):
    """cleanlab's scores with its default filter, and with the best filter in hindsight."""
    probabilities = held_out_probabilities(features, given)
    quality = get_label_quality_scores(given, probabilities)
    found = [
        scores(wrong, quality, find_label_issues(given, probabilities, filter_by=name, n_jobs=1))
        for name in FILTERS
    ]
    return found[0], max(found) if wrong.any() else min(found)


def compare(settings, seed):
    config, data = load_run(load("probe.yaml", [*settings, f"noise.seed={seed}"]), auditing=True)
    train = FeatureStage.extracted(config, data).features.train
    features, given = train.images[:, 0, :, 0], train.labels
    wrong = given != (given if data.true_labels is None else data.true_labels)
    table = audit(features, given).sort_index()
    return (
        [wrong.mean()],
        [table.attrs["estimated_noise_rate"]],
        *([bound] for bound in table.attrs["training_noise_interval"]),
        scores(wrong, table["clean_probability"], table["flagged"]),
        *cleanlab_scores(features, given, wrong),
    )


def main(root: Path, only: Annotated[str, typer.Argument(help="Part of a row's name.")] = ""):
    """ROOT holds CIFAR, CIFAR-N, and class folders of photos in flowers/train."""
    console.quiet = True
    header("Data", "Wrong", "Estimated", "From", "To", "noisylab", "cleanlab", "Its best filter")
    for title, (settings, seeds) in ROWS.items():
        if only in title:
            overrides = [part.format(root=root) for part in settings.split()]
            repeats = [compare(overrides, seed) for seed in range(seeds)]
            means = (np.mean(column, axis=0) for column in zip(*repeats, strict=True))
            line(
                title,
                *(f"{c[0]:.1%}" if len(c) == 1 else f"{c[0]:.3f} / {c[1]:.3f}" for c in means),
            )


if __name__ == "__main__":
    typer.run(main)
