"""The error that the application raises when the user, not the program, must act."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

MOST_LISTED = 25


class UserError(Exception):
    """Shown as one message, with no traceback."""


def did_you_mean(word: str, options: Iterable[str]) -> str:
    options = list(options)
    nearest = get_close_matches(word, options, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    if not options:
        return "Name your own as file.py:Name or package.module:Name."
    return f"Choose from {', '.join(options[:MOST_LISTED])}{', ..' * (len(options) > MOST_LISTED)}."


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports that an optional extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{error}. Install noisylab with its extra: noisylab[{extra}].") from error
