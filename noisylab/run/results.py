"""The end of a run: it saves the model, the verdict on each label, and last of all the result."""

import logging
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lightning_modules.evaluation import Evaluate, Memorisation, labels_of
from lightning_modules.method import Method
from noisylab.config.data_presets import preset_of
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared
from noisylab.models.metrics import Metrics
from noisylab.output.files import write_csv, write_json
from noisylab.output.formats import FORMAT_VERSION, LOSSES, METRICS, MODEL, RESULT, SKIPPED
from noisylab.run.checkpoints import Recorder, summary
from noisylab.run.folder import RunFolder
from noisylab.run.label_files import write_samples, write_transition
from noisylab.run.provenance import hardware, versions
from noisylab.run.stages import PixelStage

log = logging.getLogger(__name__)


def selection_labels(config: Config, data: Prepared) -> str:
    """Which labels chose the model. Its accuracy can be repeated only where such labels exist."""
    if "val" in data.held_out:
        return "noisy labels held out from training"
    # Noise is added to training labels only, and the built-in sets' validation labels are checked.
    clean = config.noise.kind != "none" or preset_of(config.data.name).summary
    return "clean validation labels" if clean else "the validation set's own labels"


class Results(Callback):
    """Comes after `Evaluate`, which puts back the weights that validation chose."""

    def __init__(
        self,
        stage: PixelStage,
        folder: RunFolder,
        recorder: Recorder,
        evaluate: Evaluate,
        memorisation: Memorisation | None,
    ) -> None:
        self.stage, self.config, self.data, self.folder = stage, stage.config, stage.data, folder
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

    def on_save_checkpoint(self, trainer: Trainer, method: Any, checkpoint: dict[str, Any]) -> None:
        """So that a stopped run can predict. Tensors that the checkpoint has are stored once."""
        model, state = self.stage.model_of(method.deployed), checkpoint["state_dict"]
        prefixes = {part: f"{name}." for name, part in method.named_modules()}
        weights = [
            {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            for prefix in map(prefixes.get, model.networks)
            if prefix is not None
        ]
        checkpoint["model"] = model.content(weights)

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
        if verdict := method.checked_verdict():
            clean = self.clean_probability = verdict.clean_probability.nanmean(0).cpu().numpy()
            if lost := unreadable["train"]:
                clean[[path in lost for path in dataset.train.paths or ()]] = np.nan
            write_transition(self.folder, dataset, verdict.transition)
            write_samples(self.folder, dataset, clean, verdict.suggested.cpu().numpy())
        model = self.stage.model_of(method.deployed)
        model.means = self.stage.class_means(verdict and verdict.suggested)
        model.save(self.folder / MODEL)
        self.recorder.write_metrics()
        if self.recorder.metrics_behind:
            # A report reads the finished curve from this file, so the run stays unfinished.
            log.warning("Close %s and run the command again to complete it.", self.folder / METRICS)
            return
        write_json(self.folder / RESULT, self.result)  # Last, since it marks the run as finished.

    def figures(self, trainer: Trainer, method: Method) -> dict[str, Any]:
        rows, data, verdict = self.recorder.rows, self.data, method.checked_verdict()
        return {
            "format_version": FORMAT_VERSION,
            **summary(rows),
            "selected_acc": self.evaluate.selected_acc,
            "selected_on": selection_labels(self.config, data) if self.evaluate.best else None,
            "selected_epochs": [best["epoch"] for best in self.evaluate.best.values()],
            "accuracy_against": "noisy held-out labels"
            if "test" in data.held_out
            else "test labels",
            "edited_test_labels": data.dataset.edited_labels(data.dataset.test),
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
            "versions": versions(),
            "hardware": hardware(trainer, method),
        }
