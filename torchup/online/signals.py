"""Ctrl-C and SIGTERM, which both ask a run to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# The steps in progress get this long to finish.
GRACE_SECONDS = 0.25


@contextmanager
def handling_stops(handler: Callable[[int, Any], Any]) -> Iterator[None]:
    """Send both signals to `handler`, unless the program ignores them or has its own."""
    usual = signal.SIG_DFL, signal.default_int_handler
    replaced = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) in usual:
                    replaced[number] = signal.signal(number, handler)
        yield
    finally:
        for number, before in replaced.items():
            signal.signal(number, before)


class StopRequest:
    """A first signal is only noted, so that no step is left half done.

    A second one, or the end of the grace, raises `KeyboardInterrupt`, but only within
    `abandonable`. So no signal cuts the saving short.
    """

    def __init__(self) -> None:
        self.made = False
        self._abandonable = False
        self._grace: threading.Timer | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        with handling_stops(self._note):
            try:
                yield
            finally:
                if self._grace:
                    self._grace.cancel()
                    self._grace.join()

    @contextmanager
    def abandonable(self) -> Iterator[None]:
        self._abandonable = True
        try:
            yield
        finally:
            self._abandonable = False

    def _note(self, number: int, frame: object) -> None:
        if not self.made:
            self.made = True
            self._grace = threading.Timer(GRACE_SECONDS, signal.raise_signal, [number])
            self._grace.start()
        elif self._abandonable:
            self._abandonable = False
            raise KeyboardInterrupt
