"""The folder that a command means: the one it names, one that holds its run, or a new one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from noisylab.config.loading import Settings
from noisylab.config.recipe import folder_hash, recipe
from noisylab.config.resolving import validated
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared
from noisylab.errors import UserError
from noisylab.models.weights import weights_fingerprint
from noisylab.output.console import quieten_libraries
from noisylab.output.formats import IDENTITY
from noisylab.run.code import restart_if_edited
from noisylab.run.comparison import keys_in_question
from noisylab.run.folder import RUNS, RunFolder, folders_called
from noisylab.run.resolution import Run, load_run
from noisylab.run.specification import Specification
from noisylab.run.stored import StoredRun


def specifications_at(prefix: Path, record_file: str = IDENTITY) -> Iterator[Specification]:
    for folder in folders_called(prefix):
        # A damaged folder must not stop other runs. If it is the command's own, that is said later.
        with suppress(UserError):
            if specification := Specification.read(folder, record_file):
                yield specification


def new_folder(prefix: Path, config: Config, data: Prepared, *more: Any) -> RunFolder:
    experiment = recipe(config.settings()), config.accelerate, config.trainer.precision
    name = folder_hash([experiment, data.fingerprints, weights_fingerprint(config.model), *more])
    return RunFolder(prefix.with_name(f"{prefix.name}-{name}"))


def find_run(
    prefix: Path,
    settings: Settings,
    record_file: str = IDENTITY,
    fits: Callable[[Specification], bool] = lambda specification: True,
) -> Run | None:
    """The stored run that `settings` ask for, among the folders `PREFIX-HASH`."""
    draft = validated(settings)

    def has_same_arithmetic(stored: Specification) -> bool:
        """A named run may change these, but two commands that differ in them get two folders."""
        preset = stored.record.get("execution_presets", {})
        precision = draft.trainer.precision or preset.get("trainer.precision")
        accelerate = settings.get("accelerate", preset.get("accelerate", draft.accelerate))
        given = stored.settings["trainer"]["precision"], stored.settings["accelerate"]
        return given == (precision, accelerate)

    candidates = filter(fits, filter(has_same_arithmetic, specifications_at(prefix, record_file)))
    for stored in sorted(candidates, key=lambda stored: len(keys_in_question(stored, settings))):
        with suppress(UserError, DataError):
            return StoredRun(stored, settings).run(named=False)
    return None


def open_run(settings: Settings) -> Run:
    quieten_libraries()
    draft = validated(settings)
    prefix, resolved = RUNS / draft.name, None
    if draft.output_dir:
        folder = RunFolder(Path(draft.output_dir).expanduser())
    elif found := find_run(prefix, settings):
        if not restart_if_edited(found.stored, settings):
            return found
        folder = found.folder
    else:
        resolved = load_run(settings)
        folder = new_folder(prefix, *resolved)
    stored = Specification.read(folder)
    if stored and not restart_if_edited(stored, settings):
        return StoredRun(stored, settings).run(named=True)
    config, data = resolved or load_run(settings)
    config.output_dir = config.output_dir or folder.path.as_posix()
    return Run(config, data, folder)
