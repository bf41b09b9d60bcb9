"""What an audit finds, and the files that say so."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table
from torch import Tensor

from datamodules.dataset import Dataset, Split
from noisylab.output.console import show_table
from noisylab.output.files import write_csv, write_json
from noisylab.output.formats import FORMAT_VERSION, SKIPPED

log = logging.getLogger(__name__)
SUMMARY, ISSUES, REVIEW = "audit.json", "issues.csv", "review.html"
# With fewer training images than this, a class cannot be told from stray labels.
SMALLEST_JUDGED = 5
SHOWN = 15  # lines of each table on the terminal


@dataclass(frozen=True)
class Judged:
    """A verdict on each label of one split."""

    name: str
    split: Split
    clean_probability: np.ndarray
    suggested: np.ndarray

    @classmethod
    def of(cls, name: str, split: Split, beliefs: Tensor) -> "Judged":
        shares = beliefs.numpy()
        return cls(name, split, shares[np.arange(len(split)), split.labels], shares.argmax(1))

    @property
    def paths(self) -> list[str]:
        """Images in an array are named by split and row."""
        return list(self.split.paths or (f"{self.name}/{row}" for row in self.split.ids))


class Findings:
    """All splits together, training ones first. `order` lists the samples, most suspect first."""

    def __init__(self, dataset: Dataset, parts: list[Judged], skipped: dict[str, str]) -> None:
        self.dataset, self.parts, self.skipped = dataset, parts, skipped
        self.classes = dataset.classes
        self.paths = [path for part in parts for path in part.paths]
        self.splits = [part.name for part in parts for _ in range(len(part.split))]
        self.given = np.concatenate([part.split.labels for part in parts])
        self.suggested = np.concatenate([part.suggested for part in parts])
        self.clean = np.concatenate([part.clean_probability for part in parts]).astype(float)
        self.too_small = (
            np.bincount(dataset.train.labels, minlength=len(self.classes)) < SMALLEST_JUDGED
        )
        self.clean[self.too_small[self.given]] = np.nan
        self.suggested = np.where(np.isnan(self.clean), self.given, self.suggested)
        self.flagged = (self.clean < 0.5) & (self.suggested != self.given)
        self.order = np.argsort(self.clean, kind="stable")

    def issues(self) -> Iterator[tuple[Any, ...]]:
        for row in self.order.tolist():
            clean = None if np.isnan(self.clean[row]) else round(self.clean[row], 6)
            labels = self.classes[self.given[row]], self.classes[self.suggested[row]]
            yield self.paths[row], *labels, clean, bool(self.flagged[row]), self.splits[row]

    @cached_property
    def summary(self) -> dict[str, Any]:
        count, judged = len(self.classes), ~np.isnan(self.clean)
        sizes = np.bincount(self.given, minlength=count)
        flagged = np.bincount(self.given[self.flagged], minlength=count)
        wrong = np.bincount(self.given[judged], 1 - self.clean[judged], minlength=count)
        by_class = [
            {
                "class": name,
                "images": int(sizes[number]),
                "flagged": int(flagged[number]),
                "estimated_noise_rate": None
                if self.too_small[number]
                else round(wrong[number] / sizes[number], 4),
            }
            for number, name in enumerate(self.classes)
        ]
        pairs = Counter(zip(self.given[self.flagged], self.suggested[self.flagged], strict=True))
        return {
            "images": len(self.given),
            "flagged": int(self.flagged.sum()),
            "skipped": len(self.skipped),
            "estimated_noise_rate": round(wrong.sum() / judged.sum(), 4) if judged.any() else None,
            "classes": sorted(by_class, key=lambda line: -(line["estimated_noise_rate"] or 0)),
            "confusions": [
                {
                    "given": self.classes[given],
                    "suggested": self.classes[suggested],
                    "images": images,
                }
                for (given, suggested), images in pairs.most_common(100)
            ],
        }

    def write(self, folder: Path, details: dict[str, Any]) -> None:
        write_json(folder / SUMMARY, {"format_version": FORMAT_VERSION} | details | self.summary)
        header = ("path", "given_label", "suggested_label", "clean_probability", "flagged", "split")
        write_csv(folder / ISSUES, header, self.issues())
        write_csv(
            folder / SKIPPED, ("path", "reason"), (self.skipped | self.dataset.ignored).items()
        )

    def show(self) -> None:
        summary = self.summary
        classes = Table("Given label", "Images", "Flagged", "Estimated noise")
        for line in summary["classes"][:SHOWN]:
            rate = "too few to judge" if (r := line["estimated_noise_rate"]) is None else f"{r:.1%}"
            classes.add_row(line["class"], str(line["images"]), str(line["flagged"]), rate)
        show_table(classes)
        if summary["confusions"]:
            confused = Table("Labelled as", "Looks like", "Images")
            for line in summary["confusions"][:5]:
                confused.add_row(*map(str, line.values()))
            show_table(confused)
        if self.too_small.any():
            log.warning(
                "%d class(es) with under %d training images were not judged.",
                self.too_small.sum(),
                SMALLEST_JUDGED,
            )
        if self.skipped:
            log.warning("%d image(s) were left out: see %s.", len(self.skipped), SKIPPED)
        if (rate := summary["estimated_noise_rate"]) is not None:
            log.info(
                f"Flagged {summary['flagged']:,} of {summary['images']:,} labels; "
                f"about {rate:.1%} are wrong."
            )
