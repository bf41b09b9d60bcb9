"""A search's folder. It stores a specification as a run's does, with the two halves as its data."""

from dataclasses import replace
from pathlib import Path

from datamodules.dataset import Split
from noisylab.config.loading import Settings
from noisylab.config.resolving import validated
from noisylab.config.schema import Config
from noisylab.data.holdout import halves_for_search
from noisylab.data.preparation import Prepared
from noisylab.errors import UserError
from noisylab.migrations.searches import migrated_search
from noisylab.output.console import quieten_libraries
from noisylab.output.formats import SEARCH
from noisylab.run.code import restart_if_edited
from noisylab.run.folder import RUNS, RunFolder, folders_called
from noisylab.run.locating import find_run, new_folder
from noisylab.run.resolution import Run, load_run, summary_of
from noisylab.run.specification import Specification
from noisylab.run.stored import StoredRun
from noisylab.study.trials import DATABASE, open_study


def search_in(
    folder: RunFolder, config: Config, data: Prepared, halves: tuple[Split, Split]
) -> Run:
    """Test labels and true labels are dropped here, before anything trains."""
    train, held = halves
    if not held:
        raise UserError("The training set is too small to hold any of it out.")
    dataset = replace(data.dataset, train=train, val=held, test=None)
    return Run(config, Prepared(dataset, None, ("val",), data.fingerprints), folder, None, SEARCH)


def migrated(folder: RunFolder, settings: Settings, share: float) -> Run | None:
    """The search in a folder that has trials and no specification, if `settings` ask for it."""
    if (folder / SEARCH).exists() or not (folder / DATABASE).exists():
        return None
    found = migrated_search(open_study(folder.path).user_attrs, settings, share, summary_of)
    return found and search_in(folder, *found)


def open_search(settings: Settings, share: float) -> Run:
    quieten_libraries()
    draft = validated(settings)
    prefix, named = RUNS / f"search-{draft.name}", None
    if draft.output_dir:
        named = RunFolder(Path(draft.output_dir).expanduser())
        stored = Specification.read(named, SEARCH)
        if stored and not restart_if_edited(stored, settings) and stored.record["share"] == share:
            return StoredRun(stored, settings).run(named=False)
    else:
        found = find_run(prefix, settings, SEARCH, lambda other: other.record["share"] == share)
        if found and not restart_if_edited(found.stored, settings):
            return found
    for folder in [named] if named else folders_called(prefix):
        if found := migrated(folder, settings, share):
            return found
    if named and (named / DATABASE).exists() and open_study(named.path).trials:
        raise UserError(
            f"{named.path} holds a search with other settings or data; choose another output_dir."
        )
    config, data = load_run(settings)
    folder = named or new_folder(prefix, config, data, share)
    search = search_in(folder, config, data, halves_for_search(config, data.dataset, 1 - share))
    search.check_folder()
    return search
