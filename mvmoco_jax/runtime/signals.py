"""Lets a run finish its step and save when it is asked to stop."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """Notes the first Ctrl-C or SIGTERM. A second one has its usual effect."""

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
        self.signal_number = number
        self.__exit__()
