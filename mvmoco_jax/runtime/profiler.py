"""Records a profiler trace of the steps that `config.profile` chooses."""

import jax
from ml_collections import ConfigDict

from mvmoco_jax.core.state import State
from mvmoco_jax.runtime.workdir import Workdir
from mvmoco_jax.terminal import say


class Profiler:
    def __init__(self, workdir: Workdir, settings: ConfigDict) -> None:
        self._folder, self._tracing = workdir.tensorboard, False
        self._chosen = range(settings.after_step, settings.after_step + settings.steps)

    def reach(self, step: int, state: State) -> None:
        """Starts or stops the trace, before the steps that follow `step` go out."""
        if (step in self._chosen) == self._tracing:
            return
        jax.block_until_ready(state)  # the trace holds whole steps, and only the chosen ones
        if self._tracing:
            self.close()
        else:
            jax.profiler.start_trace(self._folder)
            self._tracing = True

    def close(self) -> None:
        if self._tracing:
            self._tracing = False
            jax.profiler.stop_trace()
            say(f"Wrote a profiler trace under {self._folder / 'plugins/profile'}")
