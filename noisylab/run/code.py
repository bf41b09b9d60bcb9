"""The code that a run depends on, so that an edit never passes an old result off as a new one."""

import logging

from lightning_modules.registry import METHODS
from noisylab import plugins
from noisylab.config.loading import Settings, flattened
from noisylab.config.schema import Config, parts
from noisylab.errors import UserError
from noisylab.run.folder import RunFolder

log = logging.getLogger(__name__)


def plugins_in(settings: Settings) -> list[str]:
    """Every name in the settings that would import a user's code."""
    flat = flattened(settings)
    names = [flat.get(key) for key in ("method.name", "data.name", "noise.kind", "model.name")]
    for key, entries in flat.items():
        if key.endswith(("augment", "trainer.callbacks", "trainer.loggers")):
            names += [parts(entry)[0] for entry in entries or ()]
    return [name for name in map(str, names) if plugins.is_plugin(name)]


def code_fingerprints(config: Config) -> dict[str, str]:
    """Of the method's file and of the user's plug-ins. A logger changes no result."""
    from lightning_modules.method import Method

    loggers = [parts(entry)[0] for entry in config.trainer.loggers]
    names = {config.method.name, *plugins_in(config.settings())}.difference(loggers)
    return {
        name: plugins.fingerprint(plugins.load(name, METHODS), Method) for name in sorted(names)
    }


def handle_edits(config: Config, folder: RunFolder, code: dict[str, str]) -> None:
    if not (edited := " and ".join(folder.edited_code(code))):
        return
    if config.on_code_change == "stop":
        raise UserError(
            f"The code of {edited} has changed since the run in {folder.path} began. Add either\n"
            "  on_code_change=restart   train from the start, and keep the old folder\n"
            "  on_code_change=continue  go on from what the old code has trained"
        )
    if config.on_code_change == "restart":
        log.info("The code of %s has changed. The old run is now %s.", edited, folder.set_aside())
    else:
        log.warning("The code of %s has changed, and the run goes on with it.", edited)
        folder.update_identity(code=code, code_edited=True)
