"""A run's backbone, restored without its heads, targets, queues or optimiser."""

from typing import NamedTuple

import jax
import numpy as np

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.build import build_method
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.errors import UserError
from mvmoco_jax.method.randomness import Stream, stream_key
from mvmoco_jax.method.step import initial_state
from mvmoco_jax.models.backbone import Backbone, Variables
from mvmoco_jax.workdir.checkpoints import restore_backbone
from mvmoco_jax.workdir.frozen import read_frozen
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.workdir import FROZEN, Workdir


class Model(NamedTuple):
    backbone: Backbone
    variables: Variables  # NumPy arrays, the frozen ones included
    inputs: InputFormat
    step: int = 0


def stored_backbone(workdir: Workdir, step: int | None = None) -> Model:
    """Of the given step, or the newest that is sound. A live run is undisturbed."""
    record, (variables, step) = workdir.record(), restore_backbone(workdir, step)
    if any(layer not in variables["params"] for layer in record.backbone.frozen):
        if (frozen := read_frozen(workdir)) is None:
            raise UserError(
                f"{workdir / FROZEN} is missing or damaged. To put it back:\n"
                + workdir.resume_command
            )
        variables = {**variables, "params": frozen["backbone"] | variables["params"]}
    return Model(record.backbone, variables, record.encoder_inputs, step)


def required_blend(workdir: Workdir, step: int) -> float:
    if (blend := workdir.blend(step)) is None:
        raise UserError(
            f"{workdir} has trained, but has not chosen its encoder.blend yet. Wait for it, or "
            f"finish it:\n{workdir.resume_command}"
        )
    return blend


def blended(start: Variables | None, trained: Variables, blend: float) -> Variables:
    """The weights that lie so far along the way from the start."""
    if blend == 1 or start is None:
        return trained

    def between(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return np.asarray(first + np.float32(blend) * (np.asarray(last) - first))

    return {name: jax.tree.map(between, start[name], trained[name]) for name in start}


def random_backbone(record: RunRecord) -> Variables:
    """The weights that a run from scratch began with, which follow from its seed."""
    method = build_method(record.settings, record.length, "float32")

    def first(key: jax.Array) -> Variables:
        state, frozen = initial_state(method, record.inputs.channels, key)
        return state.backbone(frozen)

    make = Devices(jax.local_devices()[:1]).jit(first, once=True)
    variables: Variables = jax.device_get(
        make(stream_key(record.settings.seed, Stream.INITIAL_STATE))
    )
    return variables
