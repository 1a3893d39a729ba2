"""Follows the steps: stops at a loss that is not finite, writes the metrics, shows progress."""

import math
from collections.abc import Callable, Mapping

import jax

from mvmoco_jax.config.schema import Settings
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import Diverged
from mvmoco_jax.method.objectives import Metrics
from mvmoco_jax.monitoring.logs import Logs
from mvmoco_jax.monitoring.progress import ProgressDisplay
from mvmoco_jax.monitoring.timer import StepTimer
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.workdir.workdir import Workdir

Callback = Callable[[dict[str, float]], object]  # takes each line of `metrics.jsonl`


class Monitor:
    """Reads a dispatch's metrics only once the next is under way, so the devices stay busy."""

    def __init__(
        self,
        settings: Settings,
        length: RunLength,
        workdir: Workdir,
        start: int,
        callback: Callback | None = None,
    ) -> None:
        self._callback = callback if hosts.is_primary() else None
        self._settings, self._length, self._logs = settings, length, Logs(workdir, start)
        self._pending: tuple[range, Metrics] | None = None
        self._display = ProgressDisplay(start, length)
        self.timer = StepTimer()

    def observe(self, steps: range, history: Metrics) -> None:
        """Takes the metrics of steps that have been dispatched."""
        try:
            self._settle()
        finally:  # the state that is saved after a failure has taken these steps too
            self._pending = steps, history

    def add_scores(self, score: Callable[[], Mapping[str, float]]) -> None:
        """Scores the last step, once its loss is known to be finite, and logs both in one line."""
        self._settle(score)
        self.timer.restart()

    def flush(self) -> None:
        """Waits for the last step and writes it out, as must happen before its checkpoint."""
        self._settle()
        self._logs.flush()

    def close(self) -> None:
        self._display.close()
        self._logs.flush()

    def _settle(self, score: Callable[[], Mapping[str, float]] | None = None) -> None:
        if self._pending is None:
            return
        (steps, history), self._pending = jax.device_get(self._pending), None
        self.timer.finished(len(steps))
        settings, last = self._settings, self._length.total_steps
        logged = []
        for i, step in enumerate(steps):
            row = {name: float(values[i]) for name, values in history.items()}
            if not math.isfinite(row["loss"]):
                raise Diverged(f"The loss is not finite at step {step}.")
            row["images_per_second"] = settings.batch_size / self.timer.seconds_per_step
            scores = score() if score and step == steps[-1] else {}
            row |= scores
            if step % settings.log_every_steps == 0 or scores or step == last:
                epoch = step * self._length.epochs / last
                logged.append({"step": step, **row, "epoch": epoch})
                self._logs.add(logged[-1])
        self._display.show(step, row, self.timer.seconds_per_step)
        # Last, and never again once it has raised, so that the logs are whole and the run can save.
        callback, self._callback = self._callback, None
        if callback:
            for line in logged:
                callback(dict(line))
        self._callback = callback
