"""What an audit finds about each image."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from datamodules.copies.links import Copies
from datamodules.dataset import Dataset
from noisylab.audit.relations import relations_of
from noisylab.audit.reviewed import mark
from noisylab.audit.verdicts import Opinion, Verdicts

# With fewer training images than this, a class cannot be told from stray labels.
SMALLEST_JUDGED = 5


class Findings:
    """Arrays over all splits together, training ones first. `order` has the most suspect first."""

    def __init__(
        self,
        dataset: Dataset,
        verdicts: Verdicts,
        copies: Copies,
        faults: np.ndarray | None = None,
        marks: Collection[str] = (),
    ) -> None:
        self.dataset, self.verdicts, self.classes = dataset, verdicts, dataset.classes
        parts, self.contents = verdicts.parts, copies.contents
        self.samples = [(part.split, row) for part in parts for row in range(len(part.split))]
        self.paths = [path for part in parts for path in part.paths]
        self.splits = np.repeat([part.name for part in parts], [len(part.split) for part in parts])
        self.training, self.given = (
            self.splits == "train",
            np.hstack([p.split.labels for p in parts]),
        )
        self.typicality = np.hstack([part.typicality for part in parts])
        self.faults = np.full(len(self.given), "", object) if faults is None else faults
        opinion = Opinion(*map(np.hstack, zip(*(part.opinion for part in parts), strict=True)))

        self.sizes = np.bincount(self.given[self.training], minlength=len(self.classes))
        self.too_small = self.sizes < SMALLEST_JUDGED
        self.clean = np.where(self.too_small[self.given], np.nan, opinion.clean.astype(float))
        self.judged, self.predicted = ~np.isnan(self.clean), opinion.predicted
        # No class can be suggested for an image that resembles none.
        stray = self.judged & (self.typicality < verdicts.least_typicality)
        self.suggested = np.where(self.judged & ~stray, opinion.suggested, self.given)
        self.runner_up = np.where(self.suggested == self.given, opinion.runner_up, self.suggested)
        labels = zip(self.contents, self.given.tolist(), strict=True)
        self.reviewed = np.array([mark(own, self.classes[label]) in marks for own, label in labels])

        self.group, conflict, leak = relations_of(
            copies.links, self.given, self.clean, self.training
        )
        open_ = ~self.reviewed
        # A group stays open while any of its images is.
        open_group = (self.group > 0) & (np.bincount(self.group, open_)[self.group] > 0)
        self.flagged = open_ & (self.clean < 0.5) & (self.suggested != self.given)
        self.issues = {
            "wrong_label": self.flagged,
            "conflict": conflict & open_group,
            "leak": leak,
            "copy": open_group,
            "off_topic": open_ & stray,
            "low_quality": open_ & (self.faults != ""),
        }
        self.order = np.argsort(self.clean, kind="stable")

    def kinds(self, row: int) -> list[str]:
        return [kind for kind, found in self.issues.items() if found[row]]

    def table(self) -> pd.DataFrame:
        names, issues = np.array(self.classes, object), np.full(len(self.given), "", object)
        for row in np.flatnonzero(np.any(list(self.issues.values()), 0)).tolist():
            issues[row] = ";".join(self.kinds(row))
        columns = {
            "path": np.array(self.paths, object),
            "given_label": names[self.given],
            "suggested_label": names[self.suggested],
            "clean_probability": self.clean.round(6),
            "flagged": self.flagged,
            "split": self.splits,
            "issue": issues,
            "copy_group": pd.Series(self.group, dtype="Int64").mask(self.group == 0),
        }
        # As objects, since a file's name need not be valid Unicode.
        with pd.option_context("future.infer_string", False):
            return pd.DataFrame(columns).iloc[self.order]
