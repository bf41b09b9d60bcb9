"""What a run says: on the terminal, and in its log file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.table import Table

# Users' names must never be read as markup.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
OWN_LOGGERS = ("noisylab", "datamodules", "lightning_modules")


def show_table(table: Table) -> None:
    """Folded to fit a terminal; a file or a pipe gets whole lines."""
    if not console.is_terminal:
        console.width = 400
    console.print(table, soft_wrap=False)


class ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The progress bar already shows what an epoch's line would say.
        if not (console.is_terminal and getattr(record, "routine", False)):
            console.print(
                self.format(record), style="yellow" if record.levelno > logging.INFO else None
            )


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in OWN_LOGGERS]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()


class ToFile(logging.Handler):
    """Appends line by line, and gives up quietly: a full disk is reported by what it stops."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        with (
            suppress(OSError),
            self.path.open("a", encoding="utf-8", errors="backslashreplace") as file,
        ):
            print(self.format(record), file=file)


@contextmanager
def silenced(active: bool = True) -> Iterator[None]:
    """Hold back everything below errors, as every rank but the first must."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING if active else before)
    try:
        yield
    finally:
        logging.disable(before)


def quieten_libraries() -> None:
    """Call after importing them, since they set their own levels."""
    for name in ("pytorch_lightning", "lightning_fabric", "timm", "optuna"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "PatientPruner is experimental")
    # Advice on DataLoaders, eval mode and idle GPUs that does not apply to these loops.
    warnings.filterwarnings(
        "ignore", module=r"(pytorch_lightning|lightning_fabric|huggingface_hub)\."
    )
