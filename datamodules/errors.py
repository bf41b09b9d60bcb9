"""The error that this package raises for bad input."""

from collections.abc import Sequence


class DataError(Exception):
    """Data or labels cannot be used; the message tells the user why."""


def first_few(problems: Sequence[str], most: int = 10) -> str:
    """Problems as indented lines, cut short so that the message stays readable."""
    rest = [f"... and {len(problems) - most:,} more"] if len(problems) > most else []
    return "".join(f"\n  {line}" for line in [*problems[:most], *rest])
