"""Training from Python, in a script or a notebook."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from noisylab import plugins
from noisylab.config.loading import Settings, extended, load, merged, nested, parse_overrides
from noisylab.output.console import ToConsole, logging_to
from noisylab.run import training
from noisylab.run.signals import Stopped


def plain(value: Any) -> Any:
    """Paths as text, and classes and functions by name, as a config file would hold them."""
    if isinstance(value, Mapping):
        return {plain(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    return (
        plugins.name_of(value)
        if callable(value)
        else str(value)
        if isinstance(value, Path)
        else value
    )


def settings_of(
    config: str | Path | Mapping[str, Any] | None, overrides: Sequence[str | Mapping[str, Any]]
) -> Settings:
    base = extended(plain(config), Path()) if isinstance(config, Mapping) else load(config)
    layers = (
        parse_overrides([item]) if isinstance(item, str) else nested(plain(item))
        for item in overrides
    )
    return merged(base, *layers)


@contextmanager
def in_python() -> Iterator[None]:
    """Logs to the console, and turns a signal into the exception that a Python caller expects."""
    try:
        with logging_to(ToConsole()):
            yield
    except Stopped as stop:
        raise (KeyboardInterrupt if stop.number == 2 else SystemExit)(str(stop)) from None


def train(
    config: str | Path | Mapping[str, Any] | None = None,
    *overrides: str | Mapping[str, Any],
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> dict[str, Any]:
    """Train, resume or look up one run, and return its `result.json` with its `output_dir`.

    `config` is a file, a built-in config's name, or settings. Each override is `key=value` or a
    dict by dotted key, in which a class or a function may stand for its name.
    """
    with in_python():
        return training.train(settings_of(config, overrides), callbacks, loggers)
