"""What a finished run leaves: the model, the verdict on each label, and the result."""

import logging
import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.dataset import Dataset
from lightning_modules.evaluation import Evaluate, Memorisation, labels_of
from lightning_modules.method import Method
from noisylab.config.schema import Config
from noisylab.models import TrainedModel
from noisylab.models.metrics import Metrics
from noisylab.output.files import write_csv, write_json
from noisylab.output.formats import (
    FORMAT_VERSION,
    LABELS,
    LOSSES,
    METRICS,
    MODEL,
    RESULT,
    SAMPLES,
    SKIPPED,
    TRANSITION,
)
from noisylab.run.assembly import class_means_of, deployable
from noisylab.run.checkpoints import Recorder, summary
from noisylab.run.data import Prepared
from noisylab.run.features.frozen import Frozen
from noisylab.run.folder import RunFolder
from noisylab.run.selection import selection_labels

log = logging.getLogger(__name__)
PACKAGES = ("noisylab", "torch", "torchvision", "pytorch-lightning", "scikit-learn", "numpy")


def write_labels(folder: RunFolder, data: Prepared) -> None:
    """The labels trained on, as `noise.kind=file` reads them."""
    (ids, labels), classes = data.given, data.dataset.classes
    names = (classes[label] for label in labels.tolist())
    write_csv(folder / LABELS, ("index", "label"), zip(ids.tolist(), names, strict=True))


def write_samples(
    folder: RunFolder, dataset: Dataset, clean: np.ndarray, suggested: np.ndarray
) -> None:
    train, names = dataset.train, dataset.classes
    paths = list(train.paths) if train.paths else [""] * len(train)
    rows = (
        (
            train.ids[i],
            paths[i],
            names[train.labels[i]],
            names[suggested[i]],
            round(float(clean[i]), 6),
        )
        for i in np.flatnonzero(~np.isnan(clean))
    )
    header = ("index", "path", "given_label", "suggested_label", "clean_probability")
    write_csv(folder / SAMPLES, header, rows)


def write_transition(folder: RunFolder, dataset: Dataset, transition: torch.Tensor | None) -> None:
    if transition is not None:
        shares = transition.cpu().double().round(decimals=5).tolist()
        rows = ([name, *row] for name, row in zip(dataset.classes, shares, strict=True))
        write_csv(folder / TRANSITION, ("true class, by given label", *dataset.classes), rows)


def hardware(trainer: Trainer, method: Method) -> dict[str, Any]:
    device = method.device
    cuda = device.type == "cuda"
    return {
        "accelerator": device.type,
        "device": torch.cuda.get_device_name(device) if cuda else platform.machine(),
        "processes": trainer.world_size,
        "threads": torch.get_num_threads(),
        "precision": trainer.precision,
        "step": str(method.loop.engine),
        "peak_gpu_gib": round(torch.cuda.max_memory_reserved(device) / 2**30, 2) if cuda else None,
    }


class Results(Callback):
    """Comes after `Evaluate`, which puts back the weights that validation chose."""

    def __init__(
        self,
        config: Config,
        data: Prepared,
        folder: RunFolder,
        recorder: Recorder,
        evaluate: Evaluate,
        memorisation: Memorisation | None,
        frozen: Frozen | None = None,
    ) -> None:
        self.frozen = frozen
        self.config, self.data, self.folder = config, data, folder
        self.recorder, self.evaluate, self.memorisation = recorder, evaluate, memorisation
        self.result: dict[str, Any] | None = None
        self.clean_probability: np.ndarray | None = None

    def on_fit_start(self, trainer: Trainer, method: LightningModule) -> None:
        """A run that broke after its last checkpoint has only its ending left to do."""
        assert isinstance(method, Method)
        if method.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(method.device)  # A worker takes run after run.
        if self.recorder.is_complete(trainer):
            trainer.fit_loop.max_epochs = len(self.recorder.rows)
            method.loop.on_fit_start(trainer, method)
            self.evaluate.on_train_end(trainer, method)
            self.on_train_end(trainer, method)

    def model_of(self, method: Method) -> TrainedModel:
        networks = [self.frozen.with_head(own) if self.frozen else own for own in method.deployed]
        return deployable(self.config, self.data.dataset, networks)

    def on_save_checkpoint(self, trainer: Trainer, method: Any, checkpoint: dict[str, Any]) -> None:
        """So that a stopped run can predict. Tensors that the checkpoint has are stored once."""
        prefixes, state = (
            {part: f"{n}." for n, part in method.named_modules()},
            checkpoint["state_dict"],
        )
        weights = [
            {key.removeprefix(own): value for key, value in state.items() if key.startswith(own)}
            for own in map(prefixes.get, () if self.frozen else method.deployed)
            if own is not None
        ]
        checkpoint["model"] = self.model_of(method).content(weights)

    def on_train_end(self, trainer: Trainer, method: LightningModule) -> None:
        assert isinstance(method, Method)
        dataset, unreadable = self.data.dataset, trainer.datamodule.unreadable  # type: ignore[attr-defined]
        skipped = dataset.skipped | {
            k: v for split in unreadable.values() for k, v in split.items()
        }
        self.result = self.figures(trainer, method) | {
            "train_samples": len(dataset.train) - len(unreadable["train"]),
            "test_samples": len(dataset.test or ()) - len(unreadable.get("test", ())),
            "skipped_samples": len(skipped),
        }
        metrics = None
        if dataset.test:
            rows, logits = method.predict("test")
            metrics = Metrics.of(logits.mean(0), labels_of(method, "test")[rows], dataset.classes)
        self.result["calibration_error"] = metrics and metrics.calibration_error
        histograms = self.memorisation and self.memorisation.loss_histograms(method)
        if not trainer.is_global_zero:
            return
        if metrics:
            metrics.write(self.folder.path)
        if histograms:
            write_csv(self.folder / LOSSES, ("from", "to", "right", "wrong"), histograms)
        if left_out := skipped | dataset.ignored:
            write_csv(self.folder / SKIPPED, ("path", "reason"), left_out.items())
        if verdict := method.verdict():
            self.clean_probability = verdict.clean_probability.nanmean(0).cpu().numpy()
            if lost := unreadable["train"]:
                self.clean_probability[[path in lost for path in dataset.train.paths or ()]] = (
                    np.nan
                )
            write_transition(self.folder, dataset, verdict.transition)
            write_samples(
                self.folder, dataset, self.clean_probability, verdict.suggested.cpu().numpy()
            )
        model = self.model_of(method)
        if self.frozen:
            model.means = self.frozen.class_means(verdict and verdict.suggested)
        else:
            model.means = class_means_of(model, dataset.train, method.device)
        model.save(self.folder / MODEL)
        self.recorder.write_metrics()
        if self.recorder.metrics_behind:
            # A report reads the finished curve from this file, so the run stays unfinished.
            log.warning("Close %s and run the command again to complete it.", self.folder / METRICS)
            return
        write_json(self.folder / RESULT, self.result)  # Last, since it marks the run as finished.

    def figures(self, trainer: Trainer, method: Method) -> dict[str, Any]:
        rows, data, verdict = self.recorder.rows, self.data, method.verdict()
        return {
            "format_version": FORMAT_VERSION,
            **summary(rows),
            "selected_acc": self.evaluate.selected_acc,
            "selected_on": selection_labels(self.config.settings(), "val" in data.held_out)
            if self.evaluate.best
            else None,
            "selected_epochs": [best.get("epoch") for best in self.evaluate.best.values()],
            "accuracy_against": "noisy held-out labels"
            if "test" in data.held_out
            else "test labels",
            "epochs": len(rows),
            "stopped_early": self.recorder.stopped_early,
            "epoch_seconds": self.recorder.seconds,
            "nominal_noise_rate": self.config.noise.rate,
            "realised_noise_rate": data.realised_noise_rate,
            "estimated_noise_rate": rows[-1].get("estimated_noise_rate"),
            "noise_interval": verdict and verdict.interval and list(verdict.interval),
            "noise_caution": verdict and verdict.caution,
            "data_origin": data.dataset.origin,
            **data.fingerprints,
            "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
            "hardware": hardware(trainer, method),
        }


def report(result: dict[str, Any], folder: RunFolder) -> None:
    if result["best_acc"] is not None:
        log.info(
            "Best {best_acc:.2f}  Last {last_acc:.2f}  mean of the last ten {last10_acc:.2f}  "
            "(% of {test_samples:,} images, against {accuracy_against})".format(**result)
        )
    if result["selected_acc"] is not None:
        labels = result.get("selected_on") or selection_labels(folder.settings() or {}, False)
        log.info("The saved model, chosen on %s, scores %.2f.", labels, result["selected_acc"])
    if result.get("noise_caution"):
        log.warning("The share of wrong labels cannot be estimated: %s.", result["noise_caution"])
    elif result.get("noise_interval"):
        rates = result["estimated_noise_rate"], *result["noise_interval"]
        log.info("About {:.1%} of the labels are wrong (probably {:.1%} to {:.1%}).".format(*rates))
    if result.get("stopped_early"):
        log.info("The run stopped early, after %d epochs.", result["epochs"])
    if result["skipped_samples"]:
        log.warning("%d image(s) were left out: see %s.", result["skipped_samples"], SKIPPED)
    log.info("Run folder: %s", folder.path)
