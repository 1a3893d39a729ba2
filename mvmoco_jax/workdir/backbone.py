"""A run's backbone, restored without its heads, targets, queues or optimiser."""

from typing import NamedTuple

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.errors import UserError
from mvmoco_jax.models.backbone import Backbone, Variables
from mvmoco_jax.workdir.checkpoints import restore_backbone
from mvmoco_jax.workdir.frozen import read_frozen
from mvmoco_jax.workdir.workdir import FROZEN, Workdir


class StoredBackbone(NamedTuple):
    backbone: Backbone
    variables: Variables  # NumPy arrays, the frozen ones included
    inputs: InputFormat
    step: int


def stored_backbone(workdir: Workdir, step: int | None = None) -> StoredBackbone:
    """Of the given step, or the newest that is sound. A live run is undisturbed."""
    record = workdir.record()
    backbone, (variables, step) = build_backbone(record.settings), restore_backbone(workdir, step)
    if any(layer not in variables["params"] for layer in backbone.frozen):
        if (frozen := read_frozen(workdir)) is None:
            raise UserError(
                f"{workdir / FROZEN} is missing or damaged. To put it back:\n"
                + workdir.resume_command
            )
        variables = {**variables, "params": frozen["backbone"] | variables["params"]}
    return StoredBackbone(backbone, variables, record.inputs, step)
