"""One run, from settings to a finished folder."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback

from datamodules.module import check_batch_size
from lightning_modules.evaluation import Evaluate
from noisylab import assembly
from noisylab.config.loading import Settings, flattened
from noisylab.config.resolving import digest, recipe, resolve
from noisylab.config.schema import Config, DivideMix
from noisylab.console import ToFile, logging_to, quieten_libraries, silenced
from noisylab.data import Prepared, check_against, describe, facts_of, prepare
from noisylab.faults import StopOnSignals, explaining_faults
from noisylab.folder import CHECKPOINT, LOG, RunFolder, locked
from noisylab.progress import ShowProgress
from noisylab.recording import Recorder
from noisylab.results import Results, report, write_labels
from noisylab.tracking import Tracker

log = logging.getLogger(__name__)


def load_run(settings: Settings) -> tuple[Config, Prepared]:
    """The data, and the config with the presets that depend on it."""
    quieten_libraries()
    provisional = resolve(settings)
    data = prepare(provisional)
    config = resolve(settings, facts_of(provisional, data.dataset))
    check_against(config, data.dataset)
    return config, data


def train(settings: Settings, callbacks: Sequence[Callback] = ()) -> dict[str, Any]:
    """Train, resume, or report a finished run. Returns `result.json`, and `output_dir`."""
    if chosen := resolve(settings).output_dir:
        settings = RunFolder(Path(chosen).expanduser()).continued(settings)
    config, data = load_run(settings)
    if config.output_dir is None:
        # The same command finds the same folder, and any other command another.
        experiment = recipe(config.settings()), config.accelerate, config.trainer.precision
        config.output_dir = f"runs/{config.name}-{digest([experiment, data.fingerprints])}"
    folder = RunFolder(Path(config.output_dir).expanduser())
    return run(config, data, folder, callbacks) | {"output_dir": str(folder.path)}


def run(
    config: Config, data: Prepared, folder: RunFolder, extra: Sequence[Callback]
) -> dict[str, Any]:
    progress, tracker, evaluate = (
        ShowProgress(config.trainer.enable_progress_bar),
        Tracker(config),
        Evaluate(),
    )
    listeners = progress.epoch_done, tracker.epoch_done
    recorder = Recorder(folder, data.true_labels, config.checkpoint_seconds, listeners)
    results = Results(config, data, folder, recorder, evaluate)
    signals = StopOnSignals()
    callbacks = [
        *assembly.augmentation_callbacks(config),
        signals,
        evaluate,
        results,
        progress,
        *extra,
        recorder,
    ]
    trainer = assembly.create_trainer(config, callbacks)
    trainer.strategy.checkpoint_io = recorder.snapshots
    check_batch_size(config.data.batch_size, len(data.dataset.train), trainer.world_size)

    with ExitStack() as stack:
        stack.enter_context(signals.watching(trainer))
        stack.enter_context(silenced(not trainer.is_global_zero))
        folder.check(config, data.fingerprints)
        if result := folder.finished(config.trainer.max_epochs):
            log.info("This run has already finished.")
            report(result, folder)
            return result
        method = assembly.create_method(
            config, data.dataset, download=not (folder / CHECKPOINT).exists()
        )
        datamodule = assembly.create_datamodule(config, data.dataset, trainer.num_devices)
        if trainer.is_global_zero:
            stack.enter_context(locked(folder.path))
            folder.check(config, data.fingerprints)  # Again, now that no one else can write.
            stack.enter_context(logging_to(ToFile(folder / LOG)))
            run_id = folder.claim(config, data.fingerprints)
            write_labels(folder, data)
            announce(config, data, trainer.world_size)
            tracker.start(folder, run_id, data.data_fingerprint)
            stack.callback(lambda: tracker.finish(results.result))
        checkpoint = folder / CHECKPOINT if (folder / CHECKPOINT).exists() else None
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


def announce(config: Config, data: Prepared, processes: int) -> None:
    describe(config, data)
    settings = config.settings()
    for section in ("model", "method", "optimizer"):
        chosen = (f"{key}={value}" for key, value in settings[section].items() if value is not None)
        log.info("%s: %s", section.capitalize(), " ".join(chosen))
    flat, size, epochs = flattened(settings), config.data.batch_size, config.trainer.max_epochs
    batch = (
        f"{size} labelled + {size} unlabelled, {2 * size} in warm-up"
        if isinstance(config.method, DivideMix)
        else size
    )
    log.info(
        "Augment: %s. Epochs: %d. Batch: %s, over %d process(es).",
        config.augment,
        epochs,
        batch,
        processes,
    )
    if flat.get("method.warmup_epochs", 0) >= epochs:
        log.warning("The run ends within its warm-up: lower method.warmup_epochs to go past it.")
