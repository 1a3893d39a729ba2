"""Makes Ctrl-C end the command at once, whatever it is doing.

Python runs a handler only between its own instructions, so not while XLA compiles. Some libraries
swallow `KeyboardInterrupt` while they are imported, and an interpreter that shuts down beside a
running compiler can crash. The training loop takes the first Ctrl-C over, to save.
"""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_SECONDS_TO_NOTICE, _SECONDS_TO_TIDY_UP = 0.5, 5.0
_SHOW_CURSOR = b"\x1b[?25h"  # a progress bar hides it
_EXITING = threading.RLock()


class CtrlC:
    def __init__(self) -> None:
        self._raising, self._raised = False, threading.Event()
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as in a background job
            received, sent = os.pipe()
            os.set_blocking(sent, False)
            signal.set_wakeup_fd(sent)
            signal.signal(signal.SIGINT, self._handle)
            threading.Thread(target=self._watch, args=[received], daemon=True).start()

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Inside, the command first gets a moment to unwind, and so to remove its drafts."""
        self._raising = True
        try:
            yield
        finally:
            self._raising = False
            if self._raised.is_set():
                _exit()

    def _handle(self, *_: object) -> None:
        if not self._raising:
            _exit()
        self._raised.set()
        raise KeyboardInterrupt

    def _watch(self, received: int) -> None:
        pressed = 0
        while True:
            if os.read(received, 1)[0] != signal.SIGINT:
                continue
            pressed += 1
            if pressed == 1 and signal.getsignal(signal.SIGINT) != self._handle:
                _tell(b"Saving after the steps in hand. A second Ctrl-C does not wait.\n")
                continue
            if self._raised.wait(_SECONDS_TO_NOTICE):
                time.sleep(_SECONDS_TO_TIDY_UP)
            _exit()


def _exit() -> NoReturn:
    _EXITING.acquire()  # both threads may come here
    _tell(_SHOW_CURSOR * os.isatty(2) + b"Interrupted.\n")
    os._exit(128 + signal.SIGINT)


def _tell(line: bytes) -> None:
    """Takes none of Python's locks, which the main thread may hold."""
    with suppress(OSError):
        os.write(2, line)
