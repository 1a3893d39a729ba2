"""Lets a run finish its step and save when it is asked to stop."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """Notes Ctrl-C and SIGTERM.

    A second Ctrl-C does not wait. A second SIGTERM does, since schedulers and launchers repeat it.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                self._usual[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        self.signal_number = self.signal_number or number
        if number == signal.SIGINT:
            signal.signal(number, self._usual[number])
