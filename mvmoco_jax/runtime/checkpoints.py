"""Orbax checkpoints of the whole state.

Every host holds all of it. So the leader saves alone, each host reads for itself, and a checkpoint
says nothing of how devices are laid out.
"""

import time
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from ml_collections import ConfigDict

from mvmoco_jax.core.state import State
from mvmoco_jax.errors import Diverged, UserError, brief
from mvmoco_jax.runtime import hosts
from mvmoco_jax.runtime.devices import place
from mvmoco_jax.runtime.echoes import hush_echoes
from mvmoco_jax.runtime.workdir import CHECKPOINTS, Workdir
from mvmoco_jax.terminal import say

_ASIDE = "damaged"


class Checkpoint(NamedTuple):
    state: State
    devices: int  # how many trained it


class _Damaged(Exception):
    pass


def saved_steps(workdir: Workdir) -> list[int]:
    names = workdir.storage.whole_folders(CHECKPOINTS)
    return sorted(int(name) for name in names if name.isdecimal())


def restore(workdir: Workdir, abstract_state: Any, step: int | None = None) -> Checkpoint:
    """Reads the given step, or the newest that is sound. A live run is undisturbed."""
    causes: dict[int, str] = {}
    while steps := [s for s in saved_steps(workdir) if s not in causes and step in (None, s)]:
        try:
            with workdir.storage.reading_folder(_name(steps[-1])) as folder:
                checkpoint = _read(folder, abstract_state)
        except (_Damaged, UserError) as error:
            if steps[-1] not in saved_steps(workdir):
                continue  # a live run has replaced it
            if isinstance(error, UserError):
                raise
            causes[steps[-1]] = f"{workdir / _name(steps[-1])} is damaged ({error})."
        else:
            for cause in causes.values():
                say(cause)
            return checkpoint
    if causes:
        advice = "Put back a sound copy, or train in another --workdir."
        rest = "" if step is not None else f"\nNo other checkpoint is sound. {advice}"
        raise UserError(causes[max(causes)] + rest)
    if steps := saved_steps(workdir):
        raise UserError(f"{workdir} has no checkpoint of step {step}. It has: {steps}.")
    raise UserError(f"{workdir} has no checkpoint yet. Let it train for longer.")


def resume(workdir: Workdir, abstract_state: Any) -> Checkpoint | None:
    """The newest sound checkpoint, if any was ever saved. Damaged later ones are set aside."""
    with hosts.together():
        checkpoint = restore(workdir, abstract_state) if saved_steps(workdir) else None
    step = int(checkpoint.state.step) if checkpoint else 0
    require_same_step(workdir, step)
    if hosts.leads():
        workdir.storage.sweep(CHECKPOINTS)
        for damaged in (later for later in saved_steps(workdir) if later > step):
            aside = f"{_ASIDE}/{damaged}-{time.strftime('%Y%m%d-%H%M%S')}"
            workdir.storage.move_folder(_name(damaged), aside)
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

    def __init__(self, workdir: Workdir, settings: ConfigDict, devices: int) -> None:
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
        if hosts.leads():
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
        content = {"state": state, "devices": self._devices, "checksum": _checksum(state)}
        with workdir.writing(name):
            with workdir.storage.writing_folder(name) as folder, _orbax() as orbax:
                orbax.save(folder, args=ocp.args.StandardSave(content))
            for old in saved_steps(workdir)[: -self._settings.keep]:
                workdir.storage.remove_folder(_name(old))


def _name(step: int) -> str:
    return f"{CHECKPOINTS}/{step}"


def _orbax() -> Any:
    hush_echoes()
    rank = jax.process_index()
    alone = {"multiprocessing_options": ocp.options.MultiprocessingOptions(rank, {rank})}
    return ocp.Checkpointer(ocp.StandardCheckpointHandler(**alone), **alone)


def _checksum(state: State) -> int:
    """Orbax would read a flipped bit without a word."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(state))


def _read(folder: Path, abstract_state: Any) -> Checkpoint:
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), abstract_state)
    like = {"state": blank, "devices": 0, "checksum": 0}
    try:
        with _orbax() as orbax:
            content = orbax.restore(folder, args=ocp.args.StandardRestore(like))
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # damage surfaces as nearly any type
        raise _Damaged(brief(error)) from error
    state = content["state"]
    if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, blank):
        raise _Damaged("it holds another network")
    if _checksum(state) != content["checksum"]:
        raise _Damaged("its checksum is wrong")
    placed = jax.tree.map(lambda leaf, like: place(leaf, like.sharding), state, abstract_state)
    return Checkpoint(placed, int(content["devices"]))
