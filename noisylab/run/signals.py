"""SIGTERM and Ctrl-C as one exception."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Handlers = dict[signal.Signals, Any]


class Stopped(BaseException):
    """A signal asked the process to end. Like KeyboardInterrupt, no library should swallow it."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number, self.advice = number, ""

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.number).name}. {self.advice}".strip()


def current_handlers() -> Handlers:
    """Empty outside the main thread, which alone may set them."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}


def install(handlers: Handlers) -> None:
    for number, handler in handlers.items():
        if handler is not None:  # None is a handler from outside Python, which cannot be set.
            signal.signal(number, handler)


def ignore_signals() -> None:
    install(dict.fromkeys(current_handlers(), signal.SIG_IGN))


def stop(number: int, frame: Any) -> None:
    ignore_signals()  # A second signal must not cut the clean-up short.
    raise Stopped(number)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Inside, either signal raises `Stopped`, unless the host program has set a handler for it."""
    previous, defaults = current_handlers(), (signal.SIG_DFL, signal.default_int_handler)
    install({number: stop for number, handler in previous.items() if handler in defaults})
    try:
        yield
    finally:
        install(previous)
