"""A workdir's checkpoints: finding a sound one, resuming, and saving in the background."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from mvmoco_jax.config.schema import CheckpointSettings
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.mesh import place
from mvmoco_jax.errors import Diverged, UserError
from mvmoco_jax.method.state import State
from mvmoco_jax.models.backbone import Variables
from mvmoco_jax.terminal import say
from mvmoco_jax.workdir import checkpoint_format
from mvmoco_jax.workdir.checkpoint_format import Damaged, by_path
from mvmoco_jax.workdir.workdir import CHECKPOINTS, DAMAGED, Workdir

T = TypeVar("T")


class Checkpoint(NamedTuple):
    state: State
    devices: int  # how many trained it


def restore(workdir: Workdir, abstract_state: Any, step: int | None = None) -> Checkpoint:
    """Reads the given step, or the newest that is sound. A live run is undisturbed.

    Args:
        workdir: the run's.
        abstract_state: the state's tree, with the shape and today's sharding of each array.
        step: None for the newest.
    """
    return _newest_sound(workdir, step, partial(_read_state, abstract_state))


def restore_backbone(workdir: Workdir, step: int | None = None) -> tuple[Variables, int]:
    """Likewise, only the online backbone's trained variables as NumPy arrays, and their step."""

    def read(folder: Path, step: int) -> tuple[Variables, int]:
        tree = unflatten_dict(checkpoint_format.read(folder, backbone_only=True)[0], sep="/")
        names = ("params", "batch_stats")
        return {name: tree.get(name, {}).get("backbone", {}) for name in names}, step

    return _newest_sound(workdir, step, read)


def resume(workdir: Workdir, abstract_state: Any) -> Checkpoint | None:
    """The newest sound checkpoint, if any was ever saved. Damaged later ones are set aside."""
    with hosts.shared_errors():
        checkpoint = restore(workdir, abstract_state) if workdir.saved_steps() else None
    step = int(checkpoint.state.step) if checkpoint else 0
    require_same_step(workdir, step)
    if hosts.is_primary():
        _remove_incomplete(workdir)
        for damaged in (later for later in workdir.saved_steps() if later > step):
            aside = f"{DAMAGED}/{damaged}-{time.strftime('%Y%m%d-%H%M%S')}"
            workdir.storage.move(_name(damaged), aside)
            say(f"Set it aside as {workdir / aside}.")
    return checkpoint


def require_same_step(workdir: Workdir, step: int) -> None:
    if len(set(steps := hosts.gather(step))) > 1:
        raise UserError(
            f"The hosts found different checkpoints in {workdir}, of steps {sorted(set(steps))}. "
            "They must all read one workdir."
        )


class CheckpointWriter:
    """Saves in the background. Closing it waits for the last save."""

    def __init__(self, workdir: Workdir, settings: CheckpointSettings, devices: int) -> None:
        self._workdir, self._settings, self._devices = workdir, settings, devices
        self._last_save = time.monotonic()
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def is_due(self, step: int) -> bool:
        return bool(self._settings.every_steps and step % self._settings.every_steps == 0)

    def is_overdue(self) -> bool:
        minutes = self._settings.every_minutes
        return bool(minutes and time.monotonic() - self._last_save >= 60 * minutes)

    def save(self, state: State) -> None:
        self.wait()
        if hosts.is_primary():
            # A copy, because the next step overwrites the state.
            copy = jax.tree.map(np.array, jax.device_get(state))
            self._saving = self._thread.submit(self._write, copy)
        self._last_save = time.monotonic()

    def check(self) -> None:
        """Raises the error of a save that has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()

    def _write(self, state: State) -> None:
        workdir, name = self._workdir, _name(int(state.step))
        # A step's loss comes before its update, so a finite loss does not vouch for the state.
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise Diverged(
                f"The weights are not finite after step {state.step}, and were not saved."
            )
        with workdir.naming_write_errors(name):
            try:
                with workdir.storage.writing(name) as folder:
                    checkpoint_format.save(folder.parent, state, self._devices)
            finally:
                _remove_incomplete(workdir)
            # Orbax's `max_to_keep` would remove them before the new one is synced or uploaded.
            for old in workdir.saved_steps()[: -self._settings.keep]:
                workdir.storage.remove(_name(old))


def _name(step: int) -> str:
    return f"{CHECKPOINTS}/{step}"


def _remove_incomplete(workdir: Workdir) -> None:
    for name in workdir.storage.names(CHECKPOINTS):
        if name[0].isdecimal() and not workdir.storage.is_complete(f"{CHECKPOINTS}/{name}"):
            workdir.storage.remove(f"{CHECKPOINTS}/{name}")


def _newest_sound(workdir: Workdir, step: int | None, read: Callable[[Path, int], T]) -> T:
    causes: dict[int, str] = {}
    while steps := [s for s in workdir.saved_steps() if s not in causes and step in (None, s)]:
        try:
            with workdir.storage.reading(_name(steps[-1])) as folder:
                result = read(folder, steps[-1])
        except Damaged as error:
            if steps[-1] in workdir.saved_steps():  # or else a live run has replaced it
                causes[steps[-1]] = f"{workdir / _name(steps[-1])} is damaged ({error})."
        else:
            for cause in causes.values():
                say(cause)
            return result
    if causes:
        advice = "Put back a sound copy, or train in another --workdir."
        rest = "" if step is not None else f"\nNo other checkpoint is sound. {advice}"
        raise UserError(causes[max(causes)] + rest)
    if steps := workdir.saved_steps():
        raise UserError(f"{workdir} has no checkpoint of step {step}. It has: {steps}.")
    raise UserError(f"{workdir} has no checkpoint yet. Let it train for longer.")


def _read_state(abstract_state: Any, folder: Path, step: int) -> Checkpoint:
    (arrays, devices), wanted = checkpoint_format.read(folder), by_path(abstract_state)
    if any(path not in arrays or arrays[path].shape != wanted[path].shape for path in wanted):
        raise Damaged("it holds another network")
    leaves: Any = zip(wanted, jax.tree.leaves(abstract_state), strict=True)
    placed = [place(arrays[path], like.sharding) for path, like in leaves]
    return Checkpoint(jax.tree.unflatten(jax.tree.structure(abstract_state), placed), devices)
