"""How many steps go out in one dispatch."""

import time
from collections import deque
from collections.abc import Callable

from mvmoco_jax.core.step import MOST_STEPS
from mvmoco_jax.runtime.stepper import Stepper

# A dispatch is how long a signal or the progress bar waits. It is longer on a CPU, where each
# dispatch asks the system for its working memory anew.
_SECONDS, _SECONDS_ON_CPU = 0.5, 3.0


class Pace:
    """Measures the steps' speed, and from it chooses their number. Results do not depend on it."""

    def __init__(self, trainer: Stepper, clock: Callable[[], float] = time.perf_counter) -> None:
        self._trainer, self._clock = trainer, clock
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

    def steps_after(self, step: int, seconds_per_step: float) -> int:
        """A dispatch ends with its epoch, at a checkpoint, and at either end of a profile."""
        if not seconds_per_step:
            return 1
        trainer, profile = self._trainer, self._trainer.config.profile
        seconds = _SECONDS_ON_CPU if trainer.devices.are_cpus else _SECONDS
        periods = trainer.steps_per_epoch, trainer.config.checkpoint.every_steps
        edges = profile.after_step, profile.after_step + profile.steps
        return int(
            min(
                MOST_STEPS,
                max(round(seconds / seconds_per_step), 1),
                *(period - step % period for period in periods if period),
                *(edge - step for edge in edges if profile.steps and edge > step),
            )
        )
