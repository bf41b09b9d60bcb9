"""The code that a run depends on, so that an edit never passes an old result off as a new one."""

import logging
import time
from contextlib import suppress
from itertools import count

from lightning_modules.registry import METHODS
from noisylab import __version__, plugins
from noisylab.config.data_presets import DataSummary
from noisylab.config.loading import Settings, flattened
from noisylab.config.resolving import resolve
from noisylab.config.schema import Config, parts
from noisylab.errors import UserError
from noisylab.run.folder import locked
from noisylab.run.specification import Specification

log = logging.getLogger(__name__)
LONGEST_WAIT = 600  # seconds, for the first process to set a run aside


def plugins_in(settings: Settings) -> list[str]:
    """Every name in the settings that would import a user's code."""
    flat = flattened(settings)
    names = [flat.get(key) for key in ("method.name", "data.name", "noise.kind", "model.name")]
    for key, entries in flat.items():
        if key.endswith(("augment", "trainer.callbacks", "trainer.loggers")):
            names += [parts(entry)[0] for entry in entries or ()]
    return [name for name in map(str, names) if plugins.is_plugin(name)]


def code_fingerprints(config: Config) -> dict[str, str]:
    """Of the method's file and of the user's plug-ins, each under a name that a message can use.

    noisylab's own files are named with its release, so an edit in a checkout stops a run and an
    upgrade does not. A logger changes no result.
    """
    from lightning_modules.method import Method
    from noisylab.models.weights import loaded_weights_fingerprint

    loggers = [parts(entry)[0] for entry in config.trainer.loggers]
    code = {}
    for name in sorted({config.method.name, *plugins_in(config.settings())}.difference(loggers)):
        family = plugins.family_of(plugins.load(name, METHODS), Method)
        built_in = [member for member in family if plugins.is_built_in(member)]
        for member in built_in:
            code[f"{member.__name__} in noisylab {__version__}"] = plugins.fingerprint([member])
        if users := [member for member in family if member not in built_in]:
            base = f" (a subclass of {built_in[0].__name__})" if built_in else ""
            code[name + base] = plugins.fingerprint(users)
    if weights := loaded_weights_fingerprint(config):
        code[f"{config.model.name} (the weights that it loads)"] = weights
    return code


def edited_code(stored: Specification, code: dict[str, str]) -> list[str]:
    return [name for name in code if stored.record["code"].get(name, code[name]) != code[name]]


def restart_if_edited(stored: Specification | None, settings: Settings) -> bool:
    """With `on_code_change=restart`, set a run of other code aside, and say whether that was so.

    An edit may have changed the method's options too, so this comes before any comparison.
    """
    if stored is None or settings.get("on_code_change") != "restart":
        return False
    from noisylab.run.trainer import is_first_process

    # The summary gives the sizes that a plug-in network must be built with to show its weights.
    summary = stored.record.get("data_summary") and DataSummary(*stored.record["data_summary"])
    config, path = resolve(settings, summary), stored.folder.path.resolve()
    if not (edited := " and ".join(edited_code(stored, code_fingerprints(config)))):
        return False
    if not is_first_process(config):
        wait_until_replaced(stored)
        return True
    with locked(path):
        stored.amend(superseded=True)  # Reports leave it out.
    names = (path.with_name(f"{path.name}.old{number}") for number in count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    log.info("The code of %s has changed. The old run is now %s.", edited, aside)
    return True


def wait_until_replaced(stored: Specification) -> None:
    """For the ranks that must not read the old run while the first one sets it aside."""
    deadline = time.monotonic() + LONGEST_WAIT
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError):
            record = stored.folder.versioned(stored.record_file)
            if record is None or record["id"] != stored.record["id"]:
                return
        time.sleep(0.1)
    raise UserError(f"The first process did not restart the run in {stored.folder.path}.")


def handle_edits(config: Config, stored: Specification, code: dict[str, str], first: bool) -> None:
    if not (edited := " and ".join(edited_code(stored, code))):
        return
    if config.on_code_change != "continue":
        raise UserError(
            f"The code of {edited} has changed since the run in {stored.folder.path} began. Add "
            "either\n"
            "  on_code_change=restart   train from the start, and keep the old folder\n"
            "  on_code_change=continue  go on from what the old code has trained"
        )
    if first:
        log.warning("The code of %s has changed, and the run goes on with it.", edited)
        stored.amend(code=stored.record["code"] | code, code_edited=True)
