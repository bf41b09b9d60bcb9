"""Train image classifiers on labels that are partly wrong, and find the wrong ones."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noisylab.api import train
    from noisylab.testing.method import check_method

__version__ = "0.3.0"
__all__ = ["check_method", "train"]


def __getattr__(name: str) -> Any:
    """Imported on use, so that the command line starts without torch."""
    from pkgutil import resolve_name

    homes = {"train": "noisylab.api", "check_method": "noisylab.testing.method"}
    if name not in homes:
        raise AttributeError(f"module 'noisylab' has no attribute {name!r}")
    return resolve_name(f"{homes[name]}:{name}")
