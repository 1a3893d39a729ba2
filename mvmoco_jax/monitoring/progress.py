"""What a person sees of a run: a bar on a terminal, plain lines anywhere else."""

import time
from collections.abc import Mapping

from rich.progress import BarColumn, Progress, TextColumn

from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.terminal import SECONDS_BETWEEN_LINES, console, duration, say

_ACCURACIES = {"own_key_top1": "own key", "train_top1": "top-1"}


class ProgressDisplay:
    def __init__(self, start: int, length: RunLength) -> None:
        self._total, self._epochs = length.total_steps, length.epochs
        self._next_line = 0.0
        screen = console()
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=screen,
            expand=True,
            refresh_per_second=2,
            disable=not screen.is_interactive,
        )
        self._task = self._bar.add_task("", total=self._total, completed=start)
        self._bar.start()

    def show(self, step: int, row: Mapping[str, float], seconds_per_step: float) -> None:
        epoch = f"epoch {-(-step * self._epochs // self._total)}/{self._epochs}"
        accuracy = (f"{name} {row[key]:.1f}%  " for key, name in _ACCURACIES.items() if key in row)
        status = (
            f"{epoch}  loss {row['loss']:.3f}  {next(accuracy, '')}"
            f"{row['images_per_second']:,.0f} images/s  "
            f"{duration((self._total - step) * seconds_per_step)} left"
        )
        self._bar.update(self._task, completed=step, description=status)
        if self._bar.disable and (time.monotonic() >= self._next_line or step == self._total):
            say(f"step {step}/{self._total}  {status}")
            self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
        if "effective_rank" in row:
            knn = f"kNN {row['knn_top1']:.1f}%  " if "knn_top1" in row else ""
            say(f"{epoch}  {knn}effective rank {row['effective_rank']:.1f}")

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
