"""Records a profiler trace of the steps that the `profile` settings choose."""

from pathlib import Path
from tempfile import TemporaryDirectory

import jax

from mvmoco_jax.config.schema import ProfileSettings
from mvmoco_jax.distributed import hosts
from mvmoco_jax.method.state import State
from mvmoco_jax.terminal import say
from mvmoco_jax.workdir.workdir import TENSORBOARD, Workdir


class Profiler:
    def __init__(self, workdir: Workdir, settings: ProfileSettings) -> None:
        self._workdir, steps = workdir, settings.steps if hosts.is_primary() else 0
        self._chosen = range(settings.after_step, settings.after_step + steps)
        self._trace: TemporaryDirectory[str] | None = None

    def reach(self, step: int, state: State) -> None:
        """Starts or stops the trace, before the steps that follow `step` go out."""
        if (step in self._chosen) == bool(self._trace):
            return
        jax.block_until_ready(state)  # the trace holds whole steps, and only the chosen ones
        if self._trace:
            self.close()
        else:
            self._trace = TemporaryDirectory()
            jax.profiler.start_trace(self._trace.name)

    def close(self) -> None:
        trace, self._trace = self._trace, None
        if trace:
            with trace as folder:
                jax.profiler.stop_trace()
                for file in filter(Path.is_file, Path(folder).rglob("*")):
                    name = f"{TENSORBOARD}/{file.relative_to(folder).as_posix()}"
                    self._workdir.write(name, file.read_bytes())
            say(f"Wrote a profiler trace under {self._workdir / TENSORBOARD}/plugins/profile")
