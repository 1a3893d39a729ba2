"""Orbax checkpoints of the whole state."""

import time
from typing import Any, NamedTuple

import orbax.checkpoint as ocp
from ml_collections import ConfigDict

from mvmoco_jax.core.state import State, is_finite
from mvmoco_jax.errors import Diverged, UserError
from mvmoco_jax.runtime.workdir import Workdir


class Checkpoint(NamedTuple):
    state: State
    devices: int  # how many trained it


def saved_steps(workdir: Workdir) -> list[int]:
    """A save that is under way, or was cut off, has another name."""
    entries = workdir.checkpoints.iterdir() if workdir.checkpoints.is_dir() else ()
    return sorted(int(entry.name) for entry in entries if entry.name.isdecimal())


def restore(workdir: Workdir, abstract_state: Any, step: int | None = None) -> Checkpoint:
    """Reads the given step, or the newest. It changes nothing, so a live run is undisturbed."""
    steps = saved_steps(workdir)
    if not steps:
        raise UserError(f"{workdir} has no checkpoint yet. Let it train for longer.")
    step = steps[-1] if step is None else step
    if step not in steps:
        raise UserError(f"{workdir} has no checkpoint of step {step}. It has: {steps}.")
    path = workdir.checkpoints / str(step)
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
            items = reader.restore(
                path,
                ocp.args.Composite(
                    state=ocp.args.StandardRestore(abstract_state), run=ocp.args.JsonRestore()
                ),
            )
    except Exception as error:  # damage surfaces as nearly any type
        cause = " ".join(str(error).split())[:160]
        earlier = " Move it elsewhere to use the one before." if step > steps[0] else ""
        raise UserError(f"The checkpoint {path} cannot be read ({cause}).{earlier}") from error
    return Checkpoint(items["state"], items["run"]["devices"])


class CheckpointWriter:
    """Saves in the background. Closing it waits for the last save."""

    def __init__(self, workdir: Workdir, settings: ConfigDict, devices: int) -> None:
        self._settings, self._devices = settings, devices
        self._last_save = time.monotonic()
        self._manager = ocp.CheckpointManager(
            workdir.checkpoints,
            options=ocp.CheckpointManagerOptions(
                max_to_keep=settings.keep, cleanup_tmp_directories=True
            ),
        )

    def is_due(self, step: int) -> bool:
        steps, minutes = self._settings.every_steps, self._settings.every_minutes
        waited = (time.monotonic() - self._last_save) / 60
        return bool((steps and step % steps == 0) or (minutes and waited >= minutes))

    def save(self, state: State) -> None:
        step = int(state.step)
        # A step's loss comes before its update, so a finite loss does not vouch for the state.
        if not is_finite(state):
            raise Diverged(f"The weights are not finite after step {step}, and were not saved.")
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state), run=ocp.args.JsonSave({"devices": self._devices})
        )
        self._manager.save(step, args=items, force=True)
        self._last_save = time.monotonic()

    def close(self) -> None:
        self._manager.close()
