"""What an audit finds about each image."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from datamodules.copies.links import Copies
from datamodules.dataset import NO_CLASS, Dataset
from noisylab.audit.quality import Quality, score_below
from noisylab.audit.relations import relations_of
from noisylab.audit.reviewed import mark
from noisylab.audit.verdicts import Opinion, Verdicts

# With fewer training images than this, a class cannot be told from stray labels.
SMALLEST_JUDGED = 5
# A class whose images are under this share as typical as the others is a mixed one, like "other".
MIXED = 0.8


def in_mixed_class(typicality: np.ndarray, given: np.ndarray, training: np.ndarray) -> np.ndarray:
    of_training = pd.Series(typicality[training])
    medians = of_training.groupby(given[training]).median()
    return np.isin(given, medians.index[medians < MIXED * of_training.median()])


class Findings:
    """Arrays over all splits together, training ones first. `order` has the most suspect first."""

    def __init__(
        self,
        dataset: Dataset,
        verdicts: Verdicts,
        copies: Copies,
        quality: Quality | None = None,
        marks: Mapping[str, int] | None = None,
    ) -> None:
        self.dataset, self.verdicts, self.classes = dataset, verdicts, dataset.classes
        parts, self.contents = verdicts.parts, copies.contents
        self.samples = [(part.split, row) for part in parts for row in range(len(part.split))]
        self.paths = [path for part in parts for path in part.paths]
        sizes = [len(part.split) for part in parts]
        self.splits = np.repeat(np.array([part.name for part in parts], object), sizes)
        if (last := parts[-1]).name == "unlabelled":
            homes = [dataset.split_of_unlabelled[id_] for id_ in last.split.ids.tolist()]
            self.splits[-len(homes) :] = homes
        self.given = np.hstack([part.split.labels for part in parts])
        self.labelled = self.given != NO_CLASS
        self.training = self.labelled & (self.splits == "train")
        self.evaluated = self.labelled & ~self.training
        self.typicality = np.hstack([part.typicality for part in parts])
        opinion = Opinion(*map(np.hstack, zip(*(part.opinion for part in parts), strict=True)))
        self.predicted, self.held_out = opinion.predicted, opinion.held_out
        self.finetuning: dict[str, Any] | None = None

        # What was learnt from the training images does not hold for images that are unlike them.
        shifted = np.repeat([part.is_shifted for part in parts], sizes)
        quality = quality or Quality.unknown(len(self.given))
        self.faults = np.where(shifted, "", quality.faults)
        self.sizes = np.bincount(self.given[self.training], minlength=len(self.classes))
        self.too_small = self.sizes < SMALLEST_JUDGED
        unjudged = np.isin(self.given, np.flatnonzero(self.too_small)) | shifted
        self.clean = np.where(unjudged, np.nan, opinion.clean.astype(float))
        self.judged, self.shifted = ~np.isnan(self.clean), shifted
        advised = self.judged | ~self.labelled
        may_stray = advised & ~in_mixed_class(self.typicality, self.given, self.training)
        may_stray &= verdicts.least_typicality > 0
        relations = relations_of(copies, self.given, self.clean, self.training, self.evaluated)
        off_topic = score_below(self.typicality, verdicts.least_typicality)
        # Each runs from 0 to 1, and an issue is found above 0.5. NaN means that it was not judged.
        self.scores = {
            "wrong_label": 1 - self.clean,
            **relations.scores,
            "off_topic": np.where(may_stray, off_topic, np.nan),
            "low_quality": np.where(shifted, np.nan, quality.scores),
        }

        # No class can be suggested for an image that resembles none.
        stray = self.scores["off_topic"] > 0.5
        self.suggested = np.where(advised & ~stray, opinion.suggested, self.given)
        self.runner_up = np.where(self.suggested == self.given, opinion.runner_up, self.suggested)
        self.names = np.array([*self.classes, ""], object)  # `NO_CLASS` finds the last one.
        marked = map(mark, self.contents, self.names[self.given])
        self.reviews = np.array([(marks or {}).get(mark_, 0) for mark_ in marked])
        self.reviewed, self.group = self.reviews > 0, relations.group
        open_ = ~self.reviewed
        # A group stays open while any of its images is.
        open_group = (self.group > 0) & (np.bincount(self.group, open_)[self.group] > 0)
        self.flagged = open_ & (self.clean < 0.5) & (self.suggested != self.given)
        self.issues = {
            "wrong_label": self.flagged,
            "conflict": relations.conflict & open_group,
            "leak": relations.leak,
            "copy": open_group,
            "off_topic": open_ & stray,
            "low_quality": open_ & (self.faults != ""),
        }
        self.order = np.argsort(self.clean, kind="stable")

    def kinds(self, row: int) -> list[str]:
        return [kind for kind, found in self.issues.items() if found[row]]

    def table(self) -> pd.DataFrame:
        names, issues = self.names, np.full(len(self.given), "", object)
        for row in np.flatnonzero(np.any(list(self.issues.values()), 0)).tolist():
            issues[row] = ";".join(self.kinds(row))
        columns: dict[str, Any] = {
            "path": np.array(self.paths, object),
            "given_label": names[self.given],
            "suggested_label": names[self.suggested],
            "clean_probability": self.clean.round(6),
            "flagged": self.flagged,
            "split": self.splits,
            "issue": issues,
            "copy_group": pd.Series(self.group, dtype="Int64").mask(self.group == 0),
            **{f"{kind}_score": s.astype(float).round(4) for kind, s in self.scores.items()},
        }
        # With its type named, text stays in objects: a file's name need not be valid Unicode.
        series = {name: pd.Series(values, dtype=values.dtype) for name, values in columns.items()}
        return pd.DataFrame(series).iloc[self.order]
