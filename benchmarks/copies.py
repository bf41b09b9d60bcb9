"""Copies and off-topic images, beside CleanVision and Datalab. It needs the `bench` extra."""

import os
import resource
import shutil
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.common import header, line
from benchmarks.planted import EDITS, mosaics, scans, with_copies
from datamodules.copies.groups import Pictures
from datamodules.holdout import connected
from datamodules.sources import arrays, digits, folder, mnist
from noisylab.audit.command import run_audit
from noisylab.config.loading import load
from noisylab.output.console import console
from noisylab.run.features.stage import FeatureStage
from noisylab.run.resolution import load_run

CIFAR_FLOWERS = ("orchid", "poppy", "rose", "sunflower", "tulip")


def audited(path):
    return run_audit(path, {"output_dir": f"{path}-audit"})


def group_numbers(sets, names):
    """A group's number for each name, and 0 outside all sets."""
    numbers = {name: number for number, members in enumerate(sets, 1) for name in members}
    return np.array([numbers.get(name, 0) for name in names])


def cleanvision_groups(path, names):
    from cleanvision import Imagelab

    lab, kinds = Imagelab(str(path), verbose=False), ("near_duplicates", "exact_duplicates")
    lab.find_issues({kind: {} for kind in kinds}, n_jobs=1, verbose=False)
    sets = [members for kind in kinds for members in lab.info[kind]["sets"]]
    return group_numbers(sets, [str(path / name) for name in names])


def datalab(path, kind, key, values):
    """Datalab's findings on the audit's features, for each value of one setting."""
    from cleanlab import Datalab

    settings = load("probe.yaml", ["data.name=folder", f"data.root={path}"])
    train = FeatureStage.extracted(*load_run(settings, auditing=True)).features.train
    for value in values:
        lab = Datalab({"label": train.labels}, label_name="label", verbosity=0)
        lab.find_issues(features=train.images[:, 0, :, 0], issue_types={kind: {key: value}})
        yield lab.get_issues(kind)


def datalab_groups(path, distinct):
    """Datalab's groups, at the loosest threshold that groups at most 1% of `distinct`."""
    for issues in datalab(path, "near_duplicate", "threshold", (1, 0.8, 0.6, 0.5, 0.4, 0.3, 0.13)):
        sets = enumerate(issues["near_duplicate_sets"])
        groups = 1 + connected(
            len(issues), [(row, other) for row, others in sets for other in others]
        )
        if (np.bincount(groups[distinct])[groups[distinct]] > 1).mean() <= 0.01:
            break
    return groups


def grouped_share(groups):
    return f"{((groups > 0) & (np.bincount(groups)[groups] > 1)).mean():.2%}"


def holdout_groups(dataset):
    return 1 + Pictures(dataset, [dataset.train]).copies().groups


def edits(root, scratch):
    pairs = with_copies(root / "flowers", path := scratch / "edits", each=60, seed=0)
    findings = audited(path)
    rows = {name: row for row, name in enumerate(findings.paths)}
    originals = ["/copy-" not in name for name in findings.paths]
    groupings = [findings.group, holdout_groups(findings.dataset)]
    groupings += [cleanvision_groups(path, findings.paths), datalab_groups(path, originals)]
    header("Copies found", "Audit", "Hold-out", "CleanVision", "Datalab")
    for edit, edit_pairs in pairs.items():
        first, second = np.array([[rows[name] for name in pair] for pair in edit_pairs]).T
        line(edit, *(f"{((g[first] == g[second]) & (g[first] > 0)).mean():.0%}" for g in groupings))
    line("Grouped: untouched flowers", *(grouped_share(groups[originals]) for groups in groupings))

    forms = audited(path := scans(scratch / "scans", 400, seed=0))
    baselines = cleanvision_groups(path, forms.paths), datalab_groups(path, slice(None))
    line(
        "Grouped: 400 filled-in forms",
        *map(grouped_share, (forms.group, holdout_groups(forms.dataset), *baselines)),
    )
    for name, data in (("digits", digits.load(root)), ("MNIST", mnist.load(root))):
        line(f"Grouped: {name}", *[grouped_share(holdout_groups(data))] * 2, "", "")


def vouching(root, scratch):
    """Whether copies that share a wrong label keep the audit from flagging it."""
    header("A fifth of the labels wrong", "F1 for the original files")
    files, draws = sorted((root / "flowers/train").glob("*/*.jpg")), np.random.default_rng(0)
    classes = sorted({file.parent.name for file in files})
    wrong, copied = draws.random(len(files)) < 0.2, draws.random(len(files)) < 0.3
    for title, path in (
        ("Alone", scratch / "alone"),
        ("30% with three edited copies", scratch / "with"),
    ):
        names = []
        for file, is_wrong, is_copied in zip(files, wrong, copied, strict=True):
            shift = is_wrong * (1 + len(names) % (len(classes) - 1))
            label = classes[(classes.index(file.parent.name) + shift) % len(classes)]
            (path / label).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, path / label)
            names.append(f"{label}/{file.name}")
            for number in draws.permutation(len(EDITS))[: 3 * (is_copied and title != "Alone")]:
                edit = list(EDITS.values())[number]
                edit(Image.open(file).convert("RGB"), draws).save(
                    path / label / f"{number}-{file.name}"
                )
        findings = audited(path)
        flagged = dict(zip(findings.paths, findings.flagged, strict=True))
        line(title, f"{f1_score(wrong, [flagged[name] for name in names]):.3f}")


def strays(root, scratch):
    """How well off-topic images that are planted among the flowers are found."""
    header("40 strays among the flowers", "AUROC", "Marked", "Flowers marked", "Datalab's AUROC")
    cifar = arrays.load(root / "cifar100.npz")
    chairs = cifar.train.images[cifar.train.labels == cifar.classes.index("chair")]
    flowers = [n for n, name in enumerate(cifar.classes) if name in CIFAR_FLOWERS]
    others = cifar.test.images[~np.isin(cifar.test.labels, flowers)]
    kinds = {
        "Chairs, all in one class": (map(Image.fromarray, chairs), 1),
        "Forms, in all classes": (map(Image.open, scans(scratch / "forms", 40, 1).glob("*/*")), 5),
        "CIFAR-100, but for its flowers": (map(Image.fromarray, others), 5),
    }
    for number, (title, (images, spread)) in enumerate(kinds.items()):
        path = shutil.copytree(root / "flowers/train", scratch / f"strays{number}")
        folders = sorted(entry for entry in path.iterdir() if entry.is_dir())
        for index, image in zip(range(40), images, strict=False):
            image.save(folders[index % spread] / f"stray{index}.png")
        findings = audited(path)
        stray, marked = (
            np.array(["/stray" in name for name in findings.paths]),
            findings.issues["off_topic"],
        )
        ours = roc_auc_score(stray, -findings.typicality)
        tuned = datalab(path, "outlier", "k", (10, 50, 100, 200))
        theirs = max(roc_auc_score(stray, -issues["outlier_score"]) for issues in tuned)
        line(
            title,
            f"{ours:.3f}",
            *(f"{marked[subset].mean():.1%}" for subset in (stray, ~stray)),
            f"{theirs:.3f}",
        )


def scaling(root, scratch):
    header("Photos, 350 of them copies", "Core-seconds", "Of them, matching", "GiB", "Copies found")
    for count in (10_000, 100_000):
        photos = mosaics(root / "flowers/train", scratch / f"mosaics{count}", count - 350, seed=0)
        pairs = with_copies(photos, path := scratch / f"many{count}", each=50, seed=0)
        data = folder.load(path, resident_gib=0)
        start, pictures = time.process_time(), Pictures(data, [data.train])
        pictures.sketches()
        middle, groups = (
            time.process_time(),
            dict(zip(data.train.paths, pictures.copies().groups, strict=True)),
        )
        end, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        found = [
            np.mean([groups[a] == groups[b] for a, b in edit_pairs])
            for edit_pairs in pairs.values()
        ]
        shares = ", ".join(f"{share:.0%}" for share in found)
        line(f"{count:,}", f"{end - start:.0f}", f"{end - middle:.0f}", f"{peak:.1f}", shares)


PARTS = {part.__name__: part for part in (edits, vouching, strays, scaling)}


def main(
    root: Path,
    parts: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(PARTS)}.")] = None,
):
    """ROOT holds MNIST, cifar100.npz, and class folders of photos in flowers/train and /test."""
    console.quiet = True
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NOISYLAB_CACHE"] = f"{scratch}/cache"
        for part in parts or PARTS:
            PARTS[part](root, Path(scratch))


if __name__ == "__main__":
    typer.run(main)
