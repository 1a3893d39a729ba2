"""Lets a run finish its step and save when it is asked to stop."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class StopRequest:
    """Notes Ctrl-C, SIGTERM and a terminal's hangup.

    A second Ctrl-C does not wait. The others do, since schedulers and launchers repeat them.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._usual: dict[int, Any] = {}
        self._interrupted = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
            for number in [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (not under_nohup):
                self._usual[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.signal_number = self.signal_number or number
        if number == signal.SIGINT:
            if self._interrupted and callable(self._usual[number]):
                self._usual[number](number, frame)
            self._interrupted = True
