"""Follows the steps: stops at a loss that is not finite, writes the metrics, shows progress."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import jax

from mvmoco_jax.errors import Diverged
from mvmoco_jax.runtime.progress import ProgressDisplay
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.workdir import Workdir


class Monitor:
    """Reads a step's metrics only once the next is under way, so the devices stay busy."""

    def __init__(self, trainer: Trainer, workdir: Workdir, start: int) -> None:
        from tensorboardX import SummaryWriter  # slow to import

        self._trainer, self._workdir = trainer, workdir
        self._pending: tuple[int, Mapping[str, Any]] | None = None
        self._durations: deque[float] = deque(maxlen=51)
        workdir.rewind_metrics(start)
        self._tensorboard = SummaryWriter(str(workdir.tensorboard), purge_step=start + 1)
        self._display = ProgressDisplay(start, trainer.total_steps, trainer.steps_per_epoch)
        self._clock = time.perf_counter()

    def observe(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Takes the metrics of a step that has been dispatched."""
        self._settle()
        self._pending = step, metrics

    def add_scores(self, score: Callable[[], Mapping[str, float]]) -> None:
        """Scores the last step, once its loss is known to be finite, and logs both in one line."""
        self._settle(score)

    def flush(self) -> None:
        """Waits for the last step and writes it out, as must happen before its checkpoint."""
        self._settle()
        self._tensorboard.flush()

    def close(self) -> None:
        self._display.close()
        self._tensorboard.close()

    def _settle(self, score: Callable[[], Mapping[str, float]] | None = None) -> None:
        if self._pending is None:
            return
        (step, metrics), self._pending = self._pending, None
        row = {name: float(value) for name, value in jax.device_get(metrics).items()}
        if not math.isfinite(row["loss"]):
            raise Diverged(f"The loss is not finite at step {step}.")
        before, self._clock = self._clock, time.perf_counter()
        self._durations.append(self._clock - before)
        # The median keeps the odd evaluation or save out of the speed.
        seconds_per_step = statistics.median_high(self._durations)
        config = self._trainer.config
        row["images_per_second"] = config.batch_size / seconds_per_step
        if score:
            row |= score()
        self._display.show(step, row, seconds_per_step)
        is_last = step == self._trainer.total_steps
        if step % config.log_every_steps == 0 or score or is_last:
            self._log(step, row)

    def _log(self, step: int, row: dict[str, float]) -> None:
        row["epoch"] = step / self._trainer.steps_per_epoch
        self._workdir.append_metrics({"step": step, **row})
        for name, value in row.items():
            self._tensorboard.add_scalar(name, value, step)
