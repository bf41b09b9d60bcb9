"""`noisylab train`."""

from pathlib import Path

from noisylab.commands.arguments import ConfigFile, Overrides, checked
from noisylab.commands.inputs import check_own_data
from noisylab.config.loading import Settings
from noisylab.config.resolving import validated
from noisylab.output.formats import IDENTITY
from noisylab.run.folder import RUNS, folders_called


def may_resume(settings: Settings) -> bool:
    draft = validated(settings)
    if draft.output_dir:
        return Path(draft.output_dir, IDENTITY).expanduser().exists()
    return bool(folders_called(RUNS / draft.name))


def train(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Train one run. The same command again resumes it."""
    settings = checked(config, overrides)
    # A stored run knows its samples, whatever has become of their folder's layout since.
    if not may_resume(settings):
        check_own_data(settings)
    from noisylab.run import training

    training.train(settings)
