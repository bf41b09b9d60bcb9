"""The error that this package raises for bad input, and the limit on unusable images."""

from collections.abc import Sequence

ALWAYS_SKIPPED = 5


class DataError(Exception):
    """Data or labels cannot be used; the message tells the user why."""


def first_few(problems: Sequence[str], most: int = 10) -> str:
    """Problems as indented lines, cut short so that the message stays readable."""
    rest = [f"... and {len(problems) - most:,} more"] if len(problems) > most else []
    return "".join(f"\n  {line}" for line in [*problems[:most], *rest])


def check_skipped(skipped: dict[str, str], total: int, limit: float) -> None:
    """Stop if more than the share `limit` of `total` images could not be used.

    Unless the limit is 0, a few never stop a small job.
    """
    few = min(ALWAYS_SKIPPED, max(1, total // 5)) if limit else 0
    if len(skipped) > max(limit * total, few):
        reasons = [f"{where}: {why}" for where, why in skipped.items()]
        raise DataError(
            f"{len(skipped):,} of {total:,} images cannot be used, which is over the limit of "
            f"{limit:.0%} (data.max_skipped):{first_few(reasons)}"
        )
