"""Weights & Biases. It may fail at any point; the run then goes on without it."""

import logging
import os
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

log = logging.getLogger(__name__)
SUSPECTS_SHOWN = 50
# W&B would wait for a lost network for ever. What it has not sent stays on disk for `wandb sync`.
FINISH_SECONDS = 120


def wandb_settings() -> Any:
    """As `wandb login`, `wandb offline` and the environment have left them. No network is used."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    from wandb.sdk import wandb_setup

    return wandb_setup.singleton().settings


def logged_in() -> bool:
    host = wandb_settings().base_url
    from wandb.sdk.lib.wbauth import authenticate_session

    quiet = {"prompt": False, "verify": False, "update_session": False}
    return authenticate_session(host=host, source="noisylab", **quiet) is not None  # type: ignore[arg-type]


def mode_of(config: Config) -> str:
    mode = wandb_settings().mode if config.wandb.mode == "auto" else config.wandb.mode
    if mode == "disabled":
        return mode
    return "online" if mode in ("online", "run", "shared") and logged_in() else "offline"


def shared_settings(config: Config) -> Settings:
    """The resolved config, with columns to group runs by, and no path unless it is asked for."""
    settings = config.settings()
    if not config.wandb.share_data:
        del settings["output_dir"], settings["data"]["root"], settings["noise"]["path"]
    rate = "" if config.noise.rate is None else f" {config.noise.rate:.0%}"
    augmentation = " + ".join(parts(entry)[0] for entry in config.augment) or "none"
    return settings | {
        "method_name": config.method.name,
        "augmentation": augmentation,
        "noise_setting": config.noise.kind + rate,
    }


class Tracker:
    def __init__(self, config: Config) -> None:
        self.config, self.mode = config, "disabled"
        self.run: Any = None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Nothing in W&B is worth a training run.
            log.warning(
                "W&B failed (%s). Training goes on; the run folder holds everything.", error
            )
            self.mode = "failed"

    def start(self, folder: RunFolder, run_id: str, data_fingerprint: str) -> None:
        with self.guarded():
            self.mode = mode_of(self.config)
        if self.mode in ("disabled", "failed"):
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        config, options, private = self.config, self.config.wandb, not self.config.wandb.share_data
        standard_data = preset_of(config.data.name).summary is not None
        experiment = unseeded(recipe(config.settings())), standard_data or data_fingerprint
        with self.guarded():
            import wandb

            self.run = wandb.init(
                project=options.project,
                entity=options.entity,
                id=run_id,
                name=options.name or f"{config.name}-seed{config.seed}",
                group=options.group or f"{config.name}-{digest(experiment)}",
                tags=options.tags,
                config=shared_settings(config),
                dir=folder.path.resolve(),
                mode="online" if self.mode == "online" else "offline",
                resume="allow" if self.mode == "online" else None,
                reinit="create_new",
                # The command line, the terminal's output and the machine's details all hold paths.
                settings=wandb.Settings(
                    silent=True,
                    console="off",
                    init_timeout=30,
                    finish_timeout=FINISH_SECONDS,
                    x_disable_meta=private,
                    x_disable_machine_info=private,
                    disable_git=private,
                    disable_code=True,
                    save_code=False,
                ),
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
                figures = {k: v for k, v in (result or {}).items() if k.endswith(("_acc", "_rate"))}
                self.run.summary.update(figures)
                self.run.finish(exit_code=int(result is None))
