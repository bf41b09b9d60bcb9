"""One run, from settings to a finished folder."""

import glob
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.loggers import Logger

from datamodules.errors import DataError
from datamodules.module import check_batch_size
from lightning_modules.evaluation import Evaluate, Memorisation
from lightning_modules.method import Method
from noisylab.config.loading import Settings
from noisylab.config.recipe import folder_hash, recipe
from noisylab.config.resolving import method_class, resolve, validated
from noisylab.config.schema import Config
from noisylab.errors import UserError
from noisylab.output.console import ToFile, logging_to, quieten_libraries, silenced
from noisylab.output.formats import CHECKPOINT, FORMAT_VERSION, LOG
from noisylab.run.assembly import blank_images, create_datamodule, create_method, method_with
from noisylab.run.augmentation import augmentation_callbacks
from noisylab.run.checkpoints import Recorder
from noisylab.run.code import code_fingerprints, handle_edits
from noisylab.run.data import Prepared, check_against, describe, prepare, summary_of
from noisylab.run.devices import accelerator_of, device_of, precision_of
from noisylab.run.faults import StopOnSignals, explaining_faults
from noisylab.run.features.frozen import Frozen
from noisylab.run.folder import RunFolder, locked
from noisylab.run.hardware import reusing_freed_memory
from noisylab.run.holdout import write_holdout
from noisylab.run.progress import ShowProgress
from noisylab.run.results import Results, report, write_labels
from noisylab.run.trainer import create_trainer, is_first_process
from noisylab.run.wandb_logging import Tracker

log = logging.getLogger(__name__)
RUNS = Path("runs")


def load_run(
    settings: Settings, folder: RunFolder | None = None, auditing: bool = False
) -> tuple[Config, Prepared]:
    """The data, and the config with the presets that depend on it."""
    quieten_libraries()
    provisional = resolve(settings)
    data = prepare(provisional, folder, auditing)
    config = resolve(settings, summary_of(provisional, data.dataset))
    check_against(config, data.dataset)
    return config, data


def load_in_default_folder(
    settings: Settings, prefix: str, identity: Callable[[Config, Prepared], Any]
) -> tuple[Config, Prepared, RunFolder]:
    """`load_run`, and `runs/PREFIX-HASH`, which the same command finds again and no other does."""

    def attempt(version: int) -> tuple[Config, Prepared, RunFolder]:
        own = {"version": version} | settings
        config, data = load_run(own)
        name = f"{prefix}-{folder_hash(identity(config, data), config.version)}"
        folder = RunFolder(RUNS / name)
        if folder.path.exists() and data.dataset.train.copies is not None:
            config, data = load_run(own, folder)
        return config, data, folder

    # A folder of version 1 is found under that version's presets.
    if any(RUNS.glob(f"{glob.escape(prefix)}-{'[0-9a-f]' * 8}")):
        with suppress(UserError, DataError), silenced():
            if (old := attempt(1))[2].path.exists():
                return old
    return attempt(FORMAT_VERSION)


def run_identity(config: Config, data: Prepared) -> Any:
    experiment = recipe(config.settings()), config.accelerate, config.trainer.precision
    return [experiment, data.fingerprints]


def train(
    settings: Settings, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> dict[str, Any]:
    """Train, resume, or report a finished run. Returns `result.json`, and `output_dir`."""
    draft = validated(settings)
    if draft.output_dir:
        folder = RunFolder(Path(draft.output_dir).expanduser())
        config, data = load_run(folder.continued(settings), folder)
    else:
        config, data, folder = load_in_default_folder(settings, draft.name, run_identity)
        config.output_dir = folder.path.as_posix()
    return run(config, data, folder, callbacks, loggers) | {"output_dir": str(folder.path)}


def run(
    config: Config,
    data: Prepared,
    folder: RunFolder,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> dict[str, Any]:
    code, first = code_fingerprints(config), is_first_process(config)
    augmentations = augmentation_callbacks(config)
    with silenced(not first):
        # An edit may have changed the presets too, which is no obstacle to starting afresh.
        if config.on_code_change != "restart":
            folder.check(config, data.fingerprints)
        if first or config.on_code_change == "stop":
            handle_edits(config, folder, code)
        elif config.on_code_change == "restart":
            folder.wait_until_unedited(code)
        folder.check(config, data.fingerprints)
        if result := folder.finished(config.trainer.max_epochs):
            log.info("This run has already finished.")
            report(result, folder)
            return result

    checkpoint = folder / CHECKPOINT if (folder / CHECKPOINT).exists() else None
    accelerator, images = accelerator_of(config), blank_images(config, data.dataset)
    stored = folder.precision_on(accelerator) if checkpoint else None
    frozen = None
    if method_class(config.method.name).frozen:
        with silenced(not first):
            frozen = Frozen(config, data, device_of(config))
        data, method = frozen.data, method_with(config, [frozen.head()])
        precision: str | int = config.trainer.precision or "32-true"
    else:
        method = create_method(config, data.dataset, download=checkpoint is None)
        precision = precision_of(config, method.network, images, stored)

    progress, tracker = ShowProgress(config.trainer.enable_progress_bar), Tracker(config)
    listeners = progress.epoch_done, tracker.epoch_done
    recorder = Recorder(folder, data.true_labels, config.checkpoint_seconds, listeners)
    evaluate, signals = Evaluate(), StopOnSignals()
    memorisation = None if data.true_labels is None else Memorisation(data.true_labels)
    results = Results(config, data, folder, recorder, evaluate, memorisation, frozen)
    ours = [*augmentations, signals, evaluate, *filter(None, [memorisation]), results, progress]
    if patience := config.trainer.patience:
        ours.append(
            EarlyStopping("val_acc", 0, patience, mode="max", check_on_train_epoch_end=True)
        )
    trainer = create_trainer(config, precision, [*ours, *callbacks, recorder], loggers, folder.path)
    trainer.strategy.checkpoint_io = recorder.snapshots
    check_batch_size(config.data.batch_size, len(data.dataset.train), trainer.world_size)
    datamodule = create_datamodule(
        config, frozen.features if frozen else data.dataset, trainer.num_devices
    )

    with ExitStack() as stack:
        stack.enter_context(signals.watching(trainer))
        stack.enter_context(silenced(not trainer.is_global_zero))
        if config.accelerate and accelerator == "cpu":
            stack.enter_context(reusing_freed_memory())
        if trainer.is_global_zero:
            stack.enter_context(locked(folder.path))
            folder.check(config, data.fingerprints)  # Again, now that no one else can write.
            stack.enter_context(logging_to(ToFile(folder / LOG)))
            record: dict[str, Any] = {
                "precision": {accelerator: trainer.precision},
                "citation": method.citation,
            }
            if data.dataset.train.copies is not None:
                record["holdout_by_content"] = True
                write_holdout(folder, data.dataset, data.held_out)
            run_id = folder.claim(config, data.fingerprints, code=code, **record)
            write_labels(folder, data)
            announce(config, data, method, trainer.world_size)
            tracker.start(folder, run_id, data.data_fingerprint)
            stack.callback(lambda: tracker.finish(results.result))
        with explaining_faults(folder, trainer.world_size):
            try:
                trainer.fit(method, datamodule, ckpt_path=checkpoint, weights_only=True)
            finally:
                progress.close()
        assert results.result is not None
        if results.clean_probability is not None:
            tracker.show_suspects(data.dataset, results.clean_probability)
        report(results.result, folder)
        return results.result


def announce(config: Config, data: Prepared, method: Method, processes: int) -> None:
    describe(config, data)
    settings, epochs = config.settings(), config.trainer.max_epochs
    shown = recipe(settings)
    for section in ("model", "method", "optimizer"):
        chosen = {k: v for k, v in settings[section].items() if f"{section}.{k}" in shown}
        pairs = (f"{key}={value}" for key, value in chosen.items() if value is not None)
        log.info("%s: %s", section.capitalize(), " ".join(pairs))
    for key, reason in config._reasons.items():
        log.info("Preset: %s=%s, %s.", key, shown[key], reason)
    log.info(
        "Augment: %s. Epochs: %d. Batch: %s, over %d process(es).",
        *(config.augment, epochs, method.describe_batch(config.data.batch_size), processes),
    )
    if method.warmup_epochs >= epochs:
        log.warning("The run ends within its warm-up: lower method.warmup_epochs to go past it.")
