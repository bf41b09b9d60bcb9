"""The only callbacks that see test labels and true labels. They measure; no method reads them."""

import copy
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, multiclass_stat_scores

from lightning_modules.method import Method


def accuracy(logits: Tensor, labels: Tensor) -> float:
    """In percent, from whole counts, so that no device rounds it differently."""
    counts = multiclass_stat_scores(logits.argmax(1), labels, logits.shape[1], average="micro")
    return 100 * int(counts[0]) / len(labels)


def labels_of(method: Method, split: str) -> Tensor:
    return method.trainer.datamodule.labels[split]  # type: ignore[attr-defined]


def has_split(method: Method, split: str) -> bool:
    return split in method.trainer.datamodule.splits  # type: ignore[attr-defined]


def score(method: Method, split: str) -> tuple[float, list[float]]:
    """The accuracy of the summed logits, and of each network alone."""
    rows, logits = method.predict(split)
    labels = labels_of(method, split)[rows]
    return accuracy(logits.sum(0), labels), [accuracy(own, labels) for own in logits]


class Evaluate(Callback):
    """Logs `test_acc` and `val_acc` after each epoch.

    With a validation set, each network keeps its best weights on it. When training ends, those are
    put back into the method and tested once, which gives `selected_acc`.
    """

    def __init__(self) -> None:
        self.best: dict[int, dict[str, Any]] = {}
        self.selected_acc: float | None = None

    def on_train_epoch_end(self, trainer: Trainer, method: LightningModule) -> None:
        assert isinstance(method, Method)
        method.loop.end_passes()
        if has_split(method, "val"):
            together, alone = score(method, "val")
            method.log("val_acc", together)
            for number, network in enumerate(method.deployed):
                if number not in self.best or alone[number] > self.best[number]["accuracy"]:
                    weights = copy.deepcopy(network.state_dict())
                    self.best[number] = {"accuracy": alone[number], "weights": weights}
        if has_split(method, "test"):
            method.log("test_acc", score(method, "test")[0])

    def select(self, method: Method) -> None:
        for number, best in self.best.items():
            method.deployed[number].load_state_dict(best["weights"])
        if self.best and has_split(method, "test"):
            self.selected_acc = score(method, "test")[0]

    def on_train_end(self, trainer: Trainer, method: LightningModule) -> None:
        assert isinstance(method, Method)
        self.select(method)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"]


def selection_quality(method: Method, true_labels: np.ndarray) -> dict[str, float]:
    """How well the method's verdict picks out correct labels, pooled over its judges."""
    if (verdict := method.verdict()) is None:
        return {}
    clean = verdict.clean_probability
    correct = torch.from_numpy(true_labels == method.data.given_labels).to(clean.device)
    judged = ~clean.isnan()
    clean, correct = clean[judged], correct.expand_as(clean)[judged]
    kept = clean > verdict.threshold
    hits = int((kept & correct).sum())
    quality = {
        "selection_precision": hits / max(1, int(kept.sum())),
        "selection_recall": hits / max(1, int(correct.sum())),
    }
    if correct.any() and not correct.all():
        # On the host, since cumulative sums on a GPU are not deterministic.
        quality["selection_auroc"] = float(binary_auroc(clean.cpu(), correct.cpu().long()))
    return quality
