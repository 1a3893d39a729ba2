"""The speed of recent steps."""

import time
from collections import deque
from collections.abc import Callable


class StepTimer:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._recent: deque[tuple[int, float]] = deque(maxlen=10)
        self.restart()

    def restart(self) -> None:
        """Leaves out the time since the last `finished`, in which nothing trained."""
        self._since = self._clock()

    def finished(self, steps: int) -> None:
        before, self._since = self._since, self._clock()
        self._recent.append((steps, self._since - before))

    @property
    def seconds_per_step(self) -> float:
        """0 until it is known."""
        steps, seconds = map(sum, zip((0, 0.0), *self._recent, strict=True))
        return float(steps and seconds / steps)
