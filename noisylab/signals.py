"""SIGTERM and Ctrl-C as one exception."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Stopped(BaseException):
    """A signal asked the process to end. Like KeyboardInterrupt, no library should swallow it."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number, self.advice = number, ""

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.number).name}. {self.advice}".strip()


def handle_signals(handler: Any) -> dict[signal.Signals, Any]:
    """Set the handler of both signals, and return those it replaces."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.signal(number, handler) for number in (signal.SIGTERM, signal.SIGINT)}


def stop(number: int, frame: Any) -> None:
    handle_signals(signal.SIG_IGN)  # A second signal must not cut the clean-up short.
    raise Stopped(number)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    previous = handle_signals(stop)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
