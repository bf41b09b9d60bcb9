"""The error that the application raises when the user, not the program, must act."""

import signal
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Shown as one message, with no traceback."""


def did_you_mean(word: str, options: Iterable[str]) -> str:
    options = list(options)
    nearest = get_close_matches(word, options, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(options)}."


class Stopped(BaseException):
    """A signal asked the process to end. Like KeyboardInterrupt, no library should swallow it."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number, self.advice = number, ""

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.number).name}. {self.advice}".strip()
