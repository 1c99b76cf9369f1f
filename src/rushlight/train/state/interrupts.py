"""Putting off Ctrl-C and termination until the run can be saved."""

from __future__ import annotations

import signal
import threading
from types import FrameType
from typing import Any, NoReturn, Self


class Interrupts:
    """A context in which a first SIGINT or SIGTERM is only noted. A second acts as usual."""

    def __init__(self) -> None:
        self.received = 0
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                # A signal that the program handles or ignores stays its own affair.
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self._usual[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._restore()
        if self.received and kind is None:
            act_on(self.received)

    def _note(self, number: int, _: FrameType | None) -> None:
        self.received = number
        self._restore()

    def _restore(self) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)


def act_on(number: int) -> NoReturn:
    """End the program as the signal `number` asked."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
