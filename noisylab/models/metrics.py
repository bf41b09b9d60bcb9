"""A model's figures on labelled images: overall, by class, and how well it is calibrated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor
from torchmetrics.functional.classification import (
    multiclass_calibration_error,
    multiclass_confusion_matrix,
)

from noisylab.output.files import write_csv
from noisylab.output.formats import BY_CLASS, CONFUSION

BINS = 15  # as in Guo et al., 2017


@dataclass(frozen=True)
class Metrics:
    """Figures are in percent."""

    classes: Sequence[str]
    confusion: Tensor  # (label, prediction)
    calibration_error: float

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, classes: Sequence[str]) -> "Metrics":
        probabilities, labels = logits.float().softmax(1).cpu(), labels.cpu()
        error = multiclass_calibration_error(probabilities, labels, len(classes), BINS)
        confusion = multiclass_confusion_matrix(logits.argmax(1).cpu(), labels, len(classes))
        return cls(classes, confusion, round(100 * float(error), 4))

    @property
    def images(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return 100 * int(self.confusion.trace()) / self.images

    def by_class(self) -> Iterator[tuple[str, int, float | None]]:
        """Each class's name, images and accuracy."""
        sizes, hits = self.confusion.sum(1).tolist(), self.confusion.diag().tolist()
        for name, size, right in zip(self.classes, sizes, hits, strict=True):
            yield name, size, round(100 * right / size, 4) if size else None

    def write(self, folder: Path) -> None:
        write_csv(folder / BY_CLASS, ("class", "images", "accuracy"), self.by_class())
        rows = (
            [name, *row] for name, row in zip(self.classes, self.confusion.tolist(), strict=True)
        )
        write_csv(folder / CONFUSION, ("label, by prediction", *self.classes), rows)
