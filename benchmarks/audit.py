"""`noisylab audit` beside cleanlab, on the same features. It needs the `bench` extra."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import typer
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import cross_val_predict

from benchmarks.common import header, line
from datamodules.discovery.listing import Choices
from noisylab.audit.choices import choose_settings
from noisylab.audit.command import run_audit
from noisylab.audit.features import extract
from noisylab.config.loading import load, merged, parse_overrides
from noisylab.output.console import console
from noisylab.run.assembly import create_network
from noisylab.run.training import load_run


def cleanlab_scores(features, given, wrong, tuned):
    """Five-fold logistic regression as in its tutorials, or with the penalty chosen as well."""
    penalty = 1.0
    if tuned:
        search = LogisticRegressionCV(
            Cs=np.logspace(-3, 0, 4), scoring="neg_log_loss", max_iter=1000
        )
        penalty = float(np.ravel(search.fit(features, given).C_)[0])
    model = LogisticRegression(C=penalty, max_iter=1000)
    probabilities = cross_val_predict(model, features, given, cv=5, method="predict_proba")
    return scores(
        wrong,
        get_label_quality_scores(given, probabilities),
        find_label_issues(given, probabilities, n_jobs=1),
    )


def scores(wrong, clean, flagged):
    """AUROC and F1; or, where no label is wrong, the share flagged."""
    if not wrong.any():
        return [flagged.mean()]
    return [roc_auc_score(wrong, -clean), f1_score(wrong, flagged)]


def report(title, repeats):
    columns = (np.mean(column, axis=0) for column in zip(*repeats, strict=True))
    line(title, *(f"{c[0]:.1%}" if len(c) == 1 else f"{c[0]:.3f} / {c[1]:.3f}" for c in columns))


def compare(path, overrides, scratch):
    settings = parse_overrides([*overrides, f"output_dir={tempfile.mkdtemp(dir=scratch)}"])
    findings = run_audit(path, settings, "features")
    config, data = load_run(merged(choose_settings(path, False, Choices()), settings))
    features = extract(
        create_network(config, data.dataset, 0).eval(), config, data, "train", torch.device("cpu")
    )[0].numpy()
    given = data.dataset.train.labels
    true = given if data.true_labels is None else data.true_labels
    wrong, small = given != true, np.isin(true, np.argsort(np.bincount(true))[:2])
    return (
        [wrong.mean()],
        [findings.summary["estimated_noise_rate"]],
        scores(wrong, findings.clean, findings.flagged),
        *(cleanlab_scores(features, given, wrong, tuned) for tuned in (False, True)),
        [findings.flagged[small & ~wrong].mean()],
    )


def subset(root, name, scratch, seed, *overrides):
    """A benchmark set's true labels as an .npz, and its noisy ones as a label file."""
    settings = load(
        None,
        [
            f"data.root={root}",
            f"data.name={name}",
            "data.subset=4000",
            f"noise.seed={seed}",
            *overrides,
        ],
    )
    data, path, labels = load_run(settings)[1], scratch / f"{name}.npz", scratch / "labels.json"
    np.savez(path, train_images=data.dataset.train.images, train_labels=data.true_labels)
    labels.write_text(str(data.dataset.train.labels.tolist()))
    return path, ["noise.kind=file", f"noise.path={labels}"]


def imbalanced(flowers, scratch):
    folders = sorted(folder for folder in flowers.iterdir() if folder.is_dir())
    rows = ["path,label"]
    for number, folder in enumerate(folders):
        files = sorted(folder.glob("*.jpg"))
        rows += [
            f'"{file.resolve()}",{folder.name}'
            for file in files[: round(len(files) * 0.1 ** (number / (len(folders) - 1)))]
        ]
    (scratch / "imbalanced.csv").write_text("\n".join(rows))
    return scratch / "imbalanced.csv"


def main(flowers: Path, root: Path, seed: int = 7, repeats: int = 5, fit: str = "squeeze"):
    """FLOWERS holds class folders of photos; ROOT holds MNIST, CIFAR-10 and CIFAR-10N."""
    console.quiet = True
    header(
        "Data",
        "Wrong",
        "Estimated",
        "AUROC / F1",
        "cleanlab",
        "cleanlab, tuned",
        "Small classes flagged",
    )
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        def noise(rate, seed):
            return [f"noise.rate={rate}", "noise.include_true_class=false", f"noise.seed={seed}"]

        for title, path, rates in (
            ("Flowers", flowers, (0.2, 0.4)),
            ("Flowers, 10:1", imbalanced(flowers, scratch), (0.2,)),
        ):
            report(title, [compare(path, [f"data.fit={fit}"], scratch)])
            for rate in rates:
                report(
                    title,
                    [
                        compare(path, [f"data.fit={fit}", *noise(rate, seed + n)], scratch)
                        for n in range(repeats)
                    ],
                )
        report(
            "MNIST", [compare(*subset(root, "mnist", scratch, seed, *noise(0.2, seed)), scratch)]
        )
        for variant in ("aggre_label", "worse_label"):
            human = subset(
                root, "cifar10", scratch, seed, "noise.kind=human", f"noise.variant={variant}"
            )
            report(f"CIFAR-10N {variant}", [compare(*human, scratch)])


if __name__ == "__main__":
    typer.run(main)
