"""A search's trials: training one candidate, and keeping its outcome in Optuna's database."""

import logging
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import optuna
from optuna.trial import TrialState
from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.dataset import Dataset
from lightning_modules.evaluation import labels_of
from lightning_modules.loop import DivergedError
from lightning_modules.method import Method
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared
from noisylab.output.files import refuse_foreign
from noisylab.run.fit import Fit, stage_for

log = logging.getLogger(__name__)
DATABASE = "search.db"
CHECKS = 8  # in a candidate's run


class OutOfTime(Exception):
    pass


class Judge(Callback):
    """Reports held-out accuracy to Optuna at a few epochs, and stops the run if it says so."""

    def __init__(self, trial: optuna.Trial, deadline: float) -> None:
        self.trial, self.deadline = trial, deadline

    def on_train_batch_end(self, *_: Any) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def on_train_epoch_end(self, trainer: Trainer, method: LightningModule) -> None:
        assert isinstance(method, Method)
        done, epochs = trainer.current_epoch + 1, trainer.max_epochs or 1
        if done * CHECKS // epochs == (done - 1) * CHECKS // epochs:
            return
        # Checks along the way use a part of the held-out images, which keeps them cheap.
        held, trained = method.data.size_of("val"), method.num_samples
        part = np.linspace(0, held, min(held, trained), endpoint=False).astype(int)
        rows, logits = method.predict("val", None if done == epochs else part)
        correct = (logits.sum(0).argmax(1) == labels_of(method, "val")[rows]).cpu().numpy()
        self.accuracy = 100 * float(correct.mean())
        self.trial.report(self.accuracy, done)
        if done == epochs:
            self.trial.set_user_attr("correct", np.packbits(correct).tobytes().hex())
            self.trial.set_user_attr("samples", len(correct))
        elif self.trial.should_prune():
            raise optuna.TrialPruned


def try_candidate(
    study: optuna.Study, name: str, config: Config, dataset: Dataset, deadline: float
) -> None:
    trial = study.ask()
    trial.set_user_attr("augment", name)
    judge = Judge(trial, deadline)
    fit = Fit(stage_for(config, Prepared(dataset, None, (), {})), [judge])
    try:
        with fit.running():
            fit.train()
    except (optuna.TrialPruned, DivergedError):
        study.tell(trial, state=TrialState.PRUNED)
        log.info("%s: stopped after %d epochs.", name, fit.trainer.current_epoch + 1)
    else:
        study.tell(trial, judge.accuracy)
        log.info("%s: %.2f", name, judge.accuracy)


def ended_trials(study: optuna.Study) -> dict[str, Any]:
    ended = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])
    return {trial.user_attrs["augment"]: trial for trial in ended}


def outcome_of(trial: Any) -> np.ndarray:
    bits = np.frombuffer(bytes.fromhex(trial.user_attrs["correct"]), np.uint8)
    return 100.0 * np.unpackbits(bits, count=trial.user_attrs["samples"])


def play_off_study(folder: Path) -> optuna.Study:
    """Its trials are never pruned, and are named by candidate and fold."""
    options: Any = {"pruner": optuna.pruners.NopPruner(), "load_if_exists": True}
    return optuna.create_study(storage=storage_in(folder), study_name="play-off", **options)


def storage_in(folder: Path) -> optuna.storages.RDBStorage:
    refuse_foreign(
        folder / DATABASE, "a search", lambda old: not old or b"CREATE TABLE studies" in old
    )
    return optuna.storages.RDBStorage(f"sqlite:///{quote(str(folder / DATABASE))}")


def open_study(folder: Path) -> optuna.Study:
    # Patient: a candidate that is still improving is never stopped, however far behind it is, and
    # neither is one that only dips for a check or two.
    pruner = optuna.pruners.PatientPruner(
        optuna.pruners.MedianPruner(n_startup_trials=2), patience=2
    )
    return optuna.create_study(
        storage=storage_in(folder),
        pruner=pruner,
        study_name="augment",
        direction="maximize",
        load_if_exists=True,
    )
