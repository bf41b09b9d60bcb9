"""An audit's figures, and what they mean for the user."""

import logging
from collections import Counter
from typing import Any

import numpy as np
from rich.table import Table

from datamodules.dataset import NO_CLASS
from noisylab.audit.findings import SMALLEST_JUDGED, Findings
from noisylab.output.console import show_table
from noisylab.output.formats import SKIPPED

log = logging.getLogger(__name__)
SHOWN = 15  # classes on the terminal
NAMED = 5  # pairs of classes in a sentence
SPLITS = {"val": "validation", "test": "test"}
MEANINGS = {
    "wrong_label": "They look like another class. A model learns their mistakes.",
    "conflict": "Copies of one picture have different labels, so at most one label is right.",
    "leak": "These test or validation images have a copy in training, which flatters accuracy.",
    "copy": "They show the same picture as another file, which then counts more than once.",
    "off_topic": "They resemble no class. Drop them, or give them a class of their own.",
    "low_quality": "They are blank, or far darker or blurrier than the rest.",
}


def share(hits: np.ndarray, scale: float = 1) -> float | None:
    return round(scale * float(hits.mean()), 4) if len(hits) else None


def accuracy_rows(findings: Findings) -> np.ndarray:
    """The images that give each class's accuracy: those outside training, if there are any."""
    known = findings.held_out != NO_CLASS
    return known & findings.evaluated if findings.evaluated.any() else known


def by_class(findings: Findings) -> list[dict[str, Any]]:
    def counted(rows: np.ndarray, weights: np.ndarray | None = None) -> list[Any]:
        return np.bincount(findings.given[rows], weights, len(findings.classes)).tolist()

    judged, tested = findings.judged, accuracy_rows(findings)
    lines = [
        {
            "class": name,
            "images": size,
            "flagged": flagged,
            "estimated_noise_rate": round(wrong / seen, 4) if seen else None,
            "held_out_acc": round(100 * right / tried, 4) if tried else None,
        }
        for name, size, flagged, seen, wrong, tried, right in zip(
            findings.classes,
            counted(findings.labelled),
            counted(findings.flagged),
            counted(judged),
            counted(judged, 1 - findings.clean[judged]),
            counted(tested),
            counted(tested & (findings.held_out == findings.given)),
            strict=True,
        )
    ]
    return sorted(lines, key=lambda line: -(line["estimated_noise_rate"] or 0))


def shared_groups(findings: Findings) -> int:
    """How many of a list's groups, such as patients, are both trained and evaluated on."""
    groups = [
        part.split.groups for part in findings.verdicts.parts if part.split.groups is not None
    ]
    if not groups:
        return 0
    numbers = np.hstack(groups)
    return len(np.intersect1d(numbers[findings.training], numbers[findings.evaluated]))


def summary_of(findings: Findings) -> dict[str, Any]:
    given, flagged, names = findings.given, findings.flagged, findings.classes
    pairs = Counter(zip(given[flagged], findings.suggested[flagged], strict=True))
    right = findings.predicted == given
    val, test = (findings.evaluated & (findings.splits == name) for name in ("val", "test"))
    interval, agrees = findings.verdicts.interval, findings.held_out == given
    return {
        "images": len(given),
        "unlabelled": int((~findings.labelled).sum()),
        "flagged": int(flagged.sum()),
        "skipped": len(findings.dataset.skipped),
        "reviewed": int(findings.reviewed.sum()),
        "estimated_noise_rate": share(1 - findings.clean[findings.judged]),
        "training_noise_interval": interval and [round(bound, 4) for bound in interval],
        "caution": findings.verdicts.caution,
        "issues": {kind: int(found.sum()) for kind, found in findings.issues.items()},
        "copy_groups": int(findings.group.max()),
        "groups_in_training_and_evaluation": shared_groups(findings),
        "inseparable_classes": [[names[n] for n in pair] for pair in findings.verdicts.inseparable],
        "shifted_splits": np.unique(findings.splits[findings.shifted]).tolist(),
        "finetuning": findings.finetuning,
        "held_out_train_acc": share(
            agrees[findings.training & (findings.held_out != NO_CLASS)], 100
        ),
        "val_acc": share(right[val], 100),
        "test_acc": share(right[test], 100),
        "test_acc_without_leaks": share(right[test & ~findings.issues["leak"]], 100),
        "classes": by_class(findings),
        "annotators": [annotator._asdict() for annotator in findings.verdicts.annotators],
        "confusions": [
            {"given": names[ours], "suggested": names[theirs], "images": images}
            for (ours, theirs), images in pairs.most_common(100)
        ],
    }


def sentences(summary: dict[str, Any]) -> list[str]:
    """For the terminal and the review page alike."""
    said, rate = [], summary["estimated_noise_rate"]
    if len(summary["classes"]) < 2:
        return [
            f"There are no classes to tell apart, so these {summary['images']:,} images were only "
            f"checked for copies and poor quality. There are {summary['copy_groups']:,} group(s) "
            "of copies."
        ]
    labels = summary["images"] - summary["unlabelled"]
    flagged = f"Flagged {summary['flagged']:,} of {labels:,} labels"
    if summary["caution"]:
        said.append(
            f"{flagged}. The share of wrong labels cannot be estimated, and more may be wrong: "
            f"{summary['caution']}."
        )
    elif rate is not None:
        interval = summary["training_noise_interval"]
        within = " (in training, probably {:.1%} to {:.1%})".format(*interval) if interval else ""
        said.append(f"{flagged}; about {rate:.1%} are wrong{within}.")
    if count := summary["unlabelled"]:
        said.append(f"{count:,} image(s) have no label, and get a suggested one.")
    if len(annotators := summary["annotators"]) > 1:
        said.append(
            "Of {count:,} annotators, {annotator} errs most often: on about "
            "{estimated_error_rate:.1%} of {labels:,} labels.".format(
                count=len(annotators), **annotators[0]
            )
        )
    if pairs := [" and ".join(pair) for pair in summary["inseparable_classes"]]:
        more = f"; and {len(pairs) - NAMED} more pairs" if len(pairs) > NAMED else ""
        said.append(
            "The features cannot tell these classes apart, so no label is flagged between them: "
            f"{'; '.join(pairs[:NAMED])}{more}."
        )
    for name in summary["shifted_splits"]:
        said.append(
            f"The {SPLITS[name]} images are unlike the training images, as if from another source, "
            "so only their copies are reported. Check them by eye."
        )
    if summary["reviewed"]:
        said.append(f"{summary['reviewed']:,} were reviewed before, and are not flagged again.")
    if tuning := summary["finetuning"]:
        said.append(
            "On {images:,} held-out images, fine-tuning scores {finetuned_acc:.1f}% and the probe "
            "{probe_acc:.1f}%, so the saved model is ".format(**tuning)
            + ("the fine-tuned one." if tuning["kept"] else "the probe.")
        )
    if (accuracy := summary["held_out_train_acc"]) is not None:
        said.append(f"Held-out predictions agree with {accuracy:.1f}% of the training labels.")
    if (accuracy := summary["val_acc"]) is not None:
        said.append(f"The model agrees with {accuracy:.1f}% of the validation labels.")
    if (accuracy := summary["test_acc"]) is not None:
        honest = summary["test_acc_without_leaks"]
        more = (
            f", and {honest:.1f}% of those with no copy in training" if honest is not None else ""
        )
        said.append(f"The model agrees with {accuracy:.1f}% of the test labels{more}.")
    if count := summary["groups_in_training_and_evaluation"]:
        said.append(
            f"{count:,} group(s) are both trained and evaluated on, which flatters accuracy."
        )
    return said


def show(findings: Findings, summary: dict[str, Any]) -> None:
    classes = Table("Given label", "Images", "Flagged", "Estimated noise", "Held-out accuracy")
    for line in summary["classes"][:SHOWN]:
        accuracy = "" if line["held_out_acc"] is None else f"{line['held_out_acc']:.1f}%"
        rate = "not judged" if (r := line["estimated_noise_rate"]) is None else f"{r:.1%}"
        classes.add_row(line["class"], str(line["images"]), str(line["flagged"]), rate, accuracy)
    annotators = Table("Annotator", "Labels", "Estimated error rate")
    for name, labels, error_rate in findings.verdicts.annotators[:SHOWN]:
        annotators.add_row(name, f"{labels:,}", f"{error_rate:.1%}")
    confused, issues = (
        Table("Labelled as", "Looks like", "Images"),
        Table("Issue", "Images", "Meaning"),
    )
    for line in summary["confusions"][:5]:
        confused.add_row(*map(str, line.values()))
    for kind, count in summary["issues"].items():
        if count:
            issues.add_row(kind, f"{count:,}", MEANINGS[kind])
    for table in (classes, annotators, confused, issues):
        if table.row_count:
            show_table(table)
    unjudged = int((findings.labelled & ~findings.judged & ~findings.shifted).sum())
    if unjudged and len(findings.classes) > 1:
        log.warning(
            "%d label(s) were not judged: their class has under %d training images, or too few "
            "apart from their own copies and group.",
            *(unjudged, SMALLEST_JUDGED),
        )
    if summary["skipped"]:
        log.warning("%d image(s) were left out: see %s.", summary["skipped"], SKIPPED)
    for sentence in sentences(summary):
        log.info("%s", sentence)
