"""Choosing the augmentation by accuracy on held-out noisy labels.

That ranks models as clean accuracy does, as long as each class's own label is its commonest (Chen
et al., 2021). Test labels and true labels are dropped before anything trains.
"""

import json
import logging
import math
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState
from rich.table import Table

from datamodules.dataset import Split
from lightning_modules.options import Entry
from noisylab.config.checks import is_mixer
from noisylab.config.loading import Settings, merged, with_paths
from noisylab.config.recipe import folder_hash, recipe
from noisylab.config.resolving import method_class, resolve, validated
from noisylab.config.schema import Config, parts
from noisylab.config.yaml_text import to_yaml
from noisylab.errors import UserError
from noisylab.output.console import show_table
from noisylab.output.files import write_csv, write_text
from noisylab.run.augmentation import augmentation_callbacks
from noisylab.run.data import Prepared, describe, summary_of
from noisylab.run.folder import locked
from noisylab.run.holdout import halves_for_search
from noisylab.run.training import load_in_default_folder, load_run
from noisylab.study.playoff import Outcomes, gaps, leaders, play_off
from noisylab.study.trials import (
    DATABASE,
    OutOfTime,
    ended_trials,
    open_study,
    outcome_of,
    play_off_study,
    try_candidate,
)

log = logging.getLogger(__name__)
WHOLE = {"data": {"validation": 0}, "trainer": {"patience": None}}  # It holds out its own part.
EXTRAS = (
    *("autoaugment", "randaugment", "cutmix", "mixup", "autoaugment cutmix", "autoaugment mixup"),
    *("cutout", "trivialaugment", "augmix"),
)
HEADER = ("augment", "held_out_acc", "behind_best", "standard_error", "epochs", "outcome", "round")


def usual_candidates(config: Config) -> list[list[Entry]]:
    """The likeliest first, so that a short budget is well spent."""
    weak: list[Entry] = ["crop", "flip"] if config.data.mirror else ["crop"]
    other: list[Entry] = ["crop"] if config.data.mirror else ["crop", "rotate"]
    lists: list[list[Entry]] = [weak, *([*weak, *extra.split()] for extra in EXTRAS), other, []]
    method = method_class(config.method.name)
    mixes = method.mixing(method.Options(**config.method.options)) is not None
    return [own for own in lists if mixes or not any(is_mixer(parts(entry)[0]) for entry in own)]


def ranking(study: optuna.Study, final: Outcomes) -> list[tuple[Any, ...]]:
    """The play-off's finalists by their figures in it, then the others by the first round's."""
    trials = {t.user_attrs["augment"]: t for t in study.get_trials(states=[TrialState.COMPLETE])}
    first = {name: outcome_of(trial) for name, trial in trials.items()}
    rows: dict[str, tuple[Any, ...]] = {}
    for stage, outcomes in (("play-off", final), ("first", first)):
        for name, gap, error in gaps(outcomes):
            tied = "within chance of the best" if outcomes is final or not final else "behind"
            outcome = "best" if not rows else tied if gap <= 2 * error else "worse"
            figures = np.round([outcomes[name].mean(), gap, error], 2)
            rows.setdefault(name, (name, *figures, trials[name].last_step, outcome, stage))
    for trial in study.get_trials(states=[TrialState.PRUNED]):
        name, accuracy = trial.user_attrs["augment"], trial.value and round(trial.value, 2)
        rows[name] = name, accuracy, None, None, trial.last_step, "stopped early", "first"
    return list(rows.values())


def load_search(settings: Settings, share: float) -> tuple[Config, Prepared, Path, str]:
    """The config and the data, the folder, and what identifies the search in it."""

    def content(config: Config, data: Prepared) -> Any:
        return [recipe(config.settings()), data.fingerprints, share]

    draft = validated(settings)
    if draft.output_dir is None:
        config, data, found = load_in_default_folder(settings, f"search-{draft.name}", content)
        folder = found.path
    else:
        folder = Path(draft.output_dir).expanduser()
        stored = (
            open_study(folder).user_attrs.get("identity") if (folder / DATABASE).exists() else None
        )
        old = len(stored or "") == len(folder_hash(None, version=1))
        config, data = load_run({"version": 1} | settings if old else settings)
    return config, data, folder, folder_hash(content(config, data), config.version)


def run_search(
    settings: Settings,
    candidates: Sequence[list[Entry]] = (),
    minutes: float | None = None,
    share: float = 0.3,
) -> list[tuple[Any, ...]]:
    """Each candidate trains on `share` of the training images, and is judged on the rest."""
    deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
    config, data, folder, identity = load_search(merged(settings, WHOLE), share)
    settings = settings | {"version": 1} if config.version == 1 else settings
    describe(config, data)
    if not config.trainer.one_device:
        raise UserError("A search runs on one device; leave out trainer.devices.")
    train, held = halves_for_search(config, data.dataset, 1 - share)
    if not held:
        raise UserError("The training set is too small to hold any of it out.")
    dataset, summary = (
        replace(data.dataset, train=train, val=held, test=None),
        summary_of(config, data.dataset),
    )
    configs = {
        json.dumps(entries): resolve(merged(settings, {"augment": entries}), summary)
        for entries in candidates or usual_candidates(config)
    }
    for candidate in configs.values():
        augmentation_callbacks(candidate)  # A bad parameter must not wait for its turn.

    with locked(folder):
        study = open_study(folder, identity)
        left = [name for name in configs if name not in ended_trials(study)]
        log.info(
            "%d of %d candidates to try, on %d images; %d are held out.",
            len(left),
            len(configs),
            len(train),
            len(held),
        )
        second, final = play_off_study(folder), Outcomes()

        def score(name: str, fold: int, part: Split, held: Split) -> np.ndarray:
            title = f"{name}, play-off {fold + 1}"
            if title not in ended_trials(second):
                own = configs.get(name) or resolve(
                    merged(settings, {"augment": json.loads(name)}), summary
                )
                try_candidate(second, title, own, replace(dataset, train=part, val=held), deadline)
            trial = ended_trials(second)[title]
            return outcome_of(trial) if "correct" in trial.user_attrs else np.zeros(len(held))

        try:
            for name in left:
                try_candidate(study, name, configs[name], dataset, deadline)
            complete = {
                n: t for n, t in ended_trials(study).items() if t.state == TrialState.COMPLETE
            }
            tied = leaders({name: outcome_of(trial) for name, trial in complete.items()})
            final = play_off(tied, data.dataset.train, config.seed, score)
        except OutOfTime:
            log.warning("Time ran out. Run the same command again to go on.")
        rows = ranking(study, final)
        write_outcome(folder, settings, rows)
    return rows


def write_outcome(folder: Path, settings: Settings, rows: list[tuple[Any, ...]]) -> None:
    if not rows or rows[0][-2] != "best":
        raise UserError("No candidate finished. Allow more --minutes, or lower trainer.max_epochs.")
    table = Table(*(name.replace("_", " ") for name in HEADER))
    for row in rows:
        table.add_row(*("" if cell is None else str(cell).replace('"', "") for cell in row))
    show_table(table)
    write_csv(folder / "ranking.csv", HEADER, rows)
    ready = {
        key: value
        for key, value in with_paths(settings, Path.absolute).items()
        if key != "output_dir"
    }
    write_text(folder / "best.yaml", to_yaml(ready | {"augment": json.loads(rows[0][0])}))
    log.info(
        "Accuracy is against noisy labels. Train the best with: noisylab train --config %s",
        shlex.quote(str(folder / "best.yaml")),
    )
