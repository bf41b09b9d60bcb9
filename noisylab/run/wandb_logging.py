"""Weights & Biases. It may fail at any point; the run then goes on without it."""

import logging
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from datamodules.dataset import Dataset
from datamodules.images import pixels_of
from lightning_modules.method import Method
from noisylab.config.data_presets import preset_of
from noisylab.config.loading import Settings
from noisylab.config.recipe import digest, recipe, unseeded
from noisylab.config.schema import Config, parts
from noisylab.run.checkpoints import Row, summary
from noisylab.run.folder import RunFolder
from noisylab.run.wandb_session import BY_SETTING, mode_of, open_run, setting_of

log = logging.getLogger(__name__)
SUSPECTS_SHOWN = 50


def without_folders(value: Any) -> Any:
    """A copy of the settings in which each plug-in is named without its file's folder."""
    if isinstance(value, dict):
        return {without_folders(key): without_folders(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_folders(inner) for inner in value]
    return re.sub(r".*[/\\](?=[^/\\]*\.py:)", "", value) if isinstance(value, str) else value


def shared_settings(config: Config) -> Settings:
    """The resolved config, with columns to group runs by, and no path unless it is asked for."""
    settings = config.settings()
    if not config.wandb.share_data:
        del settings["output_dir"], settings["data"]["root"], settings["noise"]["path"]
        del settings["data"]["image_folder"]
        settings = without_folders(settings)
    rate = "" if config.noise.rate is None else f" {config.noise.rate:.0%}"
    augmentation = " + ".join(parts(entry)[0] for entry in settings["augment"]) or "none"
    return settings | {
        "method_name": settings["method"]["name"],
        "augmentation": augmentation,
        "noise_setting": settings["noise"]["kind"] + rate,
    }


def name_of(config: Config) -> str:
    if config.study is None:
        return f"{config.name}-seed{config.seed}"
    return f"{config.study.row} | {config.study.column} | seed {config.seed}"


class Tracker:
    def __init__(self, config: Config) -> None:
        self.config, self.mode = config, "disabled"
        self.run: Any = None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # No fault in logging should end a training run.
            log.warning(
                "W&B failed (%s). Training goes on; the run folder holds everything.", error
            )
            self.mode = "failed"

    def start(self, folder: RunFolder, run_id: str, data_fingerprint: str) -> None:
        with self.guarded():
            self.mode = mode_of(self.config)
        if self.mode in ("disabled", "failed"):
            return
        config, options = self.config, self.config.wandb
        self.setting = setting_of(config.settings(), data_fingerprint)
        standard_data = preset_of(config.data.name).summary is not None
        experiment = unseeded(recipe(config.settings())), standard_data or data_fingerprint
        with self.guarded():
            self.run = open_run(
                config,
                self.mode,
                folder.path,
                id=run_id,
                name=options.name or name_of(config),
                group=options.group or f"{config.name}-{digest(experiment)}",
                config=shared_settings(config) | {"setting": self.setting},
                resume="allow" if self.mode == "online" else None,
            )
            self.run.define_metric("*", step_metric="epoch")
            if self.mode == "online":
                log.info("W&B: %s", self.run.url)
            else:
                runs = shlex.quote(str(folder / "wandb"))
                log.info(
                    "W&B is offline. To upload: wandb login && wandb sync %s/offline-run-*", runs
                )

    @property
    def active(self) -> bool:
        return self.run is not None and self.mode != "failed"

    def epoch_done(self, rows: Sequence[Row], method: Method, seconds: float) -> None:
        if not self.active:
            return
        with self.guarded():
            import wandb

            histograms = {
                name: wandb.Histogram(np_histogram=histogram)
                for name, histogram in method.histograms.items()
                if len(histogram[0]) <= wandb.Histogram.MAX_LENGTH
            }
            values = rows[-1] | summary(rows) | histograms | {"epoch_seconds": seconds}
            values |= {
                f"{self.setting}/{name}": values[name] for name in BY_SETTING if name in values
            }
            self.run.log(values, step=rows[-1]["epoch"], commit=True)

    def show_suspects(self, dataset: Dataset, clean_probability: np.ndarray) -> None:
        if not (self.active and self.config.wandb.share_data):
            return
        with self.guarded():
            import wandb

            rows, train = np.argsort(clean_probability)[:SUSPECTS_SHOWN], dataset.train
            captions = [f"given: {dataset.classes[label]}" for label in train.labels[rows]]
            pairs = zip(pixels_of(train.images, rows), captions, strict=True)
            self.run.log({"suspects": [wandb.Image(image, caption=text) for image, text in pairs]})

    def finish(self, result: dict[str, Any] | None) -> None:
        if self.run is not None:
            with self.guarded():
                figures = {
                    k: v
                    for k, v in (result or {}).items()
                    if k.endswith(("_acc", "_rate", "_error", "_on"))
                }
                self.run.summary.update(figures)
                self.run.finish(exit_code=int(result is None))
