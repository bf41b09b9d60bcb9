"""The only callbacks that see test labels and true labels. They measure; no method reads them."""

import copy
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.functional import cross_entropy
from torchmetrics.functional.classification import binary_auroc, multiclass_stat_scores

from datamodules.batch import generator
from lightning_modules.method import Method

FEWEST_WATCHED, MOST_WATCHED = 128, 2000
LOSS_BINS = np.linspace(0, 8, 33)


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
    return accuracy(logits.sum(0), labels), [accuracy(alone, labels) for alone in logits]


class Evaluate(Callback):
    """Logs `test_acc` and `val_acc` after each epoch.

    With a validation set, each network keeps its best weights on it. When training ends, those are
    put back into the method and tested once, which gives `selected_acc`. A small validation set
    reaches its top long before the network does, so of equal epochs the latest is kept.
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
                if alone[number] >= self.best.get(number, {}).get("accuracy", -1):
                    weights = copy.deepcopy(network.state_dict())
                    epoch = trainer.current_epoch
                    self.best[number] = {
                        "accuracy": alone[number],
                        "weights": weights,
                        "epoch": epoch,
                    }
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


class Memorisation(Callback):
    """Logs what the model makes of wrong labels, in percent, on a fixed sample of training images.

    A wrong label is `memorised` if it is the prediction, `corrected` if the true class is, and else
    `neither`. `right_label_acc` is the accuracy on the labels that are right.
    """

    def __init__(self, true_labels: np.ndarray) -> None:
        self.true_labels = true_labels

    def setup(self, trainer: Trainer, method: Any, stage: str) -> None:
        wrong = self.true_labels != method.data.given_labels
        # A forward pass costs a third of a step, so a sixteenth of the data adds 2% to an epoch.
        each = min(MOST_WATCHED, max(FEWEST_WATCHED, len(wrong) // 16)) // 2
        order = generator(0, 0, "memorisation").permutation(len(wrong))
        halves = order[~wrong[order]][:each], order[wrong[order]][:each]
        self.rows = np.sort(np.concatenate(halves))

    def predictions(self, method: Method) -> tuple[Tensor, Tensor, Tensor]:
        """The sample's logits, its given labels and its true ones, on the host."""
        rows, logits = method.predict("train", self.rows)
        given, true = (
            labels[rows.cpu().numpy()] for labels in (method.data.given_labels, self.true_labels)
        )
        return logits.mean(0).cpu(), torch.from_numpy(given), torch.from_numpy(true)

    def on_train_epoch_end(self, trainer: Trainer, method: Any) -> None:
        logits, given, true = self.predictions(method)
        predicted, wrong = logits.argmax(1), given != true
        outcomes = {
            "memorised": (predicted == given)[wrong],
            "corrected": (predicted == true)[wrong],
            "neither": ((predicted != given) & (predicted != true))[wrong],
            "right_label_acc": (predicted == true)[~wrong],
        }
        method.log_dict({k: 100 * int(v.sum()) / len(v) for k, v in outcomes.items() if len(v)})

    def loss_histograms(self, method: Method) -> list[tuple[float, float, int, int]]:
        """Each bin's bounds, and its right and wrong labels. The last also holds larger losses."""
        logits, given, true = self.predictions(method)
        losses = cross_entropy(logits, given, reduction="none").clamp_max(LOSS_BINS[-1]).numpy()
        wrong = (given != true).numpy()
        counts = (np.histogram(losses[mask], LOSS_BINS)[0].tolist() for mask in (~wrong, wrong))
        return list(zip(LOSS_BINS[:-1].tolist(), LOSS_BINS[1:].tolist(), *counts, strict=True))


def selection_quality(method: Method, true_labels: np.ndarray) -> dict[str, float]:
    """How well the method's verdict picks out correct labels, pooled over its judges."""
    if (verdict := method.checked_verdict()) is None:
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
