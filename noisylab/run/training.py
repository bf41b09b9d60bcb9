"""One run, from settings to a finished folder."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.loggers import Logger

from lightning_modules.evaluation import Evaluate, Memorisation
from noisylab.config.loading import Settings
from noisylab.migrations.tensors import can_resume
from noisylab.output.console import ToFile, logging_to, silenced
from noisylab.output.formats import LOG
from noisylab.output.tensors import load_tensors
from noisylab.run.announcements import announce, announce_result
from noisylab.run.checkpoints import Recorder
from noisylab.run.code import code_fingerprints, handle_edits
from noisylab.run.devices import accelerator_of
from noisylab.run.faults import explaining_faults
from noisylab.run.fit import Fit, stage_for
from noisylab.run.folder import locked
from noisylab.run.label_files import write_given_labels
from noisylab.run.locating import open_run
from noisylab.run.progress import ShowProgress
from noisylab.run.resolution import Run
from noisylab.run.results import Results
from noisylab.run.trainer import is_first_process
from noisylab.run.wandb_logging import Tracker

log = logging.getLogger(__name__)


def train(
    settings: Settings, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> dict[str, Any]:
    """Train, resume, or report a finished run. Returns `result.json`, and `output_dir`."""
    run = open_run(settings)
    return finish(run, callbacks, loggers) | {"output_dir": str(run.folder.path)}


def finish(
    run: Run, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> dict[str, Any]:
    """Do whatever is left of `run`, and return its result."""
    config, first = run.config, is_first_process(run.config)
    run.check_folder()
    code = code_fingerprints(config)
    with silenced(not first):
        if run.stored:
            handle_edits(config, run.stored, code, first)
        if result := run.stored and run.stored.result(config.trainer.max_epochs):
            log.info("This run has already finished.")
            announce_result(result, run.folder)
            return result
        training = Training(run, callbacks, loggers)
    return training.complete(code)


class Training:
    """A fit with the callbacks that measure it, save it and show it."""

    def __init__(self, run: Run, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> None:
        config, folder = run.config, run.folder
        self.run, self.checkpoint = run, folder.checkpoint
        self.stage = stage_for(config, run.data, self.checkpoint)
        if (
            self.checkpoint
            and config.model.frozen
            and not can_resume(load_tensors(self.checkpoint))
        ):
            log.info("An earlier release began this fit in another way, so it starts again.")
            self.checkpoint = None
        self.progress = ShowProgress(config.trainer.enable_progress_bar)
        self.tracker, true_labels = Tracker(config), self.stage.data.true_labels
        listeners = self.progress.epoch_done, self.tracker.epoch_done
        recorder = Recorder(folder, true_labels, config.checkpoint_seconds, listeners)
        evaluate = Evaluate()
        memorisation = None if true_labels is None else Memorisation(true_labels)
        self.results = Results(self.stage, folder, recorder, evaluate, memorisation)
        measuring = [evaluate, *filter(None, [memorisation]), self.results, self.progress]
        if patience := config.trainer.patience:
            measuring.append(
                EarlyStopping("val_acc", 0, patience, mode="max", check_on_train_epoch_end=True)
            )
        precisions = run.stored.record["precision"] if run.stored and self.checkpoint else {}
        precision = precisions.get(accelerator_of(config))
        callbacks = [*measuring, *callbacks, recorder]
        self.fit = Fit(self.stage, callbacks, loggers, folder.path, precision)
        self.fit.trainer.strategy.checkpoint_io = recorder.snapshots

    def take_folder(self, stack: ExitStack, code: dict[str, str]) -> None:
        """What the first process does before training: lock, log, specification and W&B."""
        run, method, trainer = self.run, self.fit.method, self.fit.trainer
        stack.enter_context(locked(run.folder.path))
        stack.enter_context(logging_to(ToFile(run.folder / LOG)))
        specification = run.claim(
            code=(run.stored.record["code"] if run.stored else {}) | code,
            precision={accelerator_of(run.config): trainer.precision},
            citation=method.citation,
            told_noise_rate=method.noise_rate_option is not None,
        )
        write_given_labels(run.folder, run.data)
        announce(run, self.stage.data, method, trainer.world_size)
        record = specification.record
        self.tracker.start(run.folder, record["id"], record["data_fingerprint"])
        stack.callback(lambda: self.tracker.finish(self.results.result))

    def complete(self, code: dict[str, str]) -> dict[str, Any]:
        trainer, results = self.fit.trainer, self.results
        with ExitStack() as stack:
            stack.enter_context(self.fit.running())
            stack.enter_context(silenced(not trainer.is_global_zero))
            if trainer.is_global_zero:
                self.take_folder(stack, code)
            with explaining_faults(self.run.folder, trainer.world_size):
                try:
                    self.fit.train(self.checkpoint)
                finally:
                    self.progress.close()
            assert results.result is not None
            if results.clean_probability is not None:
                self.tracker.show_suspects(self.stage.data.dataset, results.clean_probability)
            announce_result(results.result, self.run.folder)
            return results.result
