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

from augment.registry import MIXERS
from datamodules.dataset import Split, fingerprint
from lightning_modules.options import Entry
from noisylab.config.frozen import FEATURE_MIXER
from noisylab.config.loading import Settings, flattened, merged, nested, with_paths
from noisylab.config.resolving import method_class, resolve, validated
from noisylab.config.schema import Config
from noisylab.config.yaml_text import to_yaml
from noisylab.data.description import describe
from noisylab.errors import UserError
from noisylab.output.console import show_table
from noisylab.output.files import write_csv, write_text
from noisylab.run.augmentation import augmentation_callbacks
from noisylab.run.code import code_fingerprints, handle_edits
from noisylab.run.folder import locked
from noisylab.study.playoff import Outcomes, gaps, leaders, play_off
from noisylab.study.search_folder import open_search
from noisylab.study.trials import (
    OutOfTime,
    ended_trials,
    open_study,
    outcome_of,
    play_off_study,
    try_candidate,
)

log = logging.getLogger(__name__)
# A search holds out a part of the training set itself, and needs no other validation set.
WHOLE = {"data": {"validation": 0}, "trainer": {"patience": None}}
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
    usable = set() if not mixes else {FEATURE_MIXER} if config.model.frozen else set(MIXERS)
    return [entries for entries in lists if usable >= set(MIXERS).intersection(map(str, entries))]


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


def run_search(
    settings: Settings,
    candidates: Sequence[list[Entry]] = (),
    minutes: float | None = None,
    share: float = 0.3,
) -> list[tuple[Any, ...]]:
    """Each candidate trains on `share` of the training images, and is judged on the rest."""
    deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
    if not validated(settings).trainer.one_device:
        raise UserError("A search runs on one device; leave out trainer.devices.")
    search = open_search(merged(settings, WHOLE), share)
    config, dataset, folder = search.config, search.data.dataset, search.folder.path
    code = code_fingerprints(config)
    if search.stored:
        handle_edits(config, search.stored, code, first=True)
    whole = search.data.with_nothing_held_out()
    describe(config, whole)

    def config_of(entries: list[Entry]) -> Config:
        # Views that presets derive from `augment`, such as a warm-up's, follow each candidate.
        keys = flattened(config.settings()).items()
        kept = {k: v for k, v in keys if not k.endswith("_augment") or k in flattened(settings)}
        return resolve(merged(nested(kept), {"augment": entries}), config._summary)

    configs = {
        json.dumps(entries): config_of(entries)
        for entries in candidates or usual_candidates(config)
    }
    for candidate in configs.values():
        augmentation_callbacks(candidate)  # A bad parameter must not wait for its turn.

    with locked(folder):
        study = open_study(folder)
        search.claim(share=share, code=code)
        left = [name for name in configs if name not in ended_trials(study)]
        log.info(
            "%d of %d candidates to try, on %d images; %d are held out.",
            len(left),
            len(configs),
            len(dataset.train),
            len(dataset.val or ()),
        )
        second, final = play_off_study(folder), Outcomes()

        def score(name: str, fold: int, part: Split, held: Split) -> np.ndarray:
            # Outcomes are paired image by image, so the title says which images they are for.
            title = f"{name}, play-off {fold + 1} ({fingerprint(held.ids)[:6]})"
            if title not in ended_trials(second):
                candidate = configs.get(name) or config_of(json.loads(name))
                parts = replace(dataset, train=part, val=held)
                try_candidate(second, title, candidate, parts, deadline)
            trial = ended_trials(second)[title]
            return outcome_of(trial) if "correct" in trial.user_attrs else np.zeros(len(held))

        try:
            for name in left:
                try_candidate(study, name, configs[name], dataset, deadline)
            complete = {
                n: t for n, t in ended_trials(study).items() if t.state == TrialState.COMPLETE
            }
            tied = leaders({name: outcome_of(trial) for name, trial in complete.items()})
            final = play_off(tied, whole.dataset.train, config.seed, score)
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
