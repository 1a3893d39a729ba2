"""Refuses settings that cannot work together, before anything is compiled."""

import math

from mvmoco_jax.config.build import (
    build_backbone,
    build_pairing,
    kept_bytes_per_view,
    shares_frozen_blocks,
)
from mvmoco_jax.config.query_checks import validate_queries
from mvmoco_jax.config.schema import MAX_KEPT_BYTES, MAX_STEPS, Settings
from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.errors import UserError
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.families import family_of
from mvmoco_jax.models.heads import output_width, parse_head
from mvmoco_jax.optim.schedules import RunLength


def validate(settings: Settings, devices: int) -> None:
    _validate_network(settings)
    _validate_targets(settings)
    validate_queries(settings)
    _validate_batch(settings, devices)
    validate_size(build_backbone(settings), settings.encoder.size, "encoder.size")
    _validate_frozen_blocks(settings)


def validate_size(backbone: Backbone, size: int, name: str) -> None:
    if not size or size % backbone.patch_size:
        raise UserError(
            f"{name} must be a multiple of the model's tokens of {backbone.patch_size} pixels; "
            f"it is {size}."
        )


def validate_length(settings: Settings, images: int) -> None:
    """Checks the settings against the number of training images."""
    if settings.batch_size > images:
        raise UserError(
            f"batch_size {settings.batch_size} is larger than the data, "
            f"{images} training images. Lower batch_size."
        )
    spans = {"epochs": settings.epochs, "optimizer.warmup_epochs": settings.optimizer.warmup_epochs}
    for name, epochs in spans.items():
        if RunLength.of(math.ceil(epochs), images, settings.batch_size).total_steps > MAX_STEPS:
            raise UserError(f"{name} {epochs} makes more than {MAX_STEPS:,} steps. Lower it.")
    if (kept := settings.data.kept_views) and shares_frozen_blocks(settings):
        needed = kept * images * kept_bytes_per_view(settings)
        if needed > MAX_KEPT_BYTES:
            raise UserError(
                f"data.kept_views {kept} needs {needed / 2**30:,.1f} GiB, and the limit is "
                f"{MAX_KEPT_BYTES / 2**30:g}. Lower it, or leave it auto."
            )


def _validate_targets(settings: Settings) -> None:
    method = settings.method
    if not method.targets and not method.teacher:
        raise UserError("method.targets=0 leaves nothing to learn from. Give a method.teacher.")
    if method.teacher and not method.teacher_features:
        raise UserError("method.teacher_features must be at least 1, or auto.")


def _validate_frozen_blocks(settings: Settings) -> None:
    kept, views = settings.data.kept_views, build_pairing(settings.method).views
    if settings.model.trained_blocks and not settings.model.weights:
        raise UserError("model.trained_blocks would freeze random weights. Give model.weights.")
    if settings.encoder.blend not in (1, AUTO) and not settings.model.weights:
        raise UserError("encoder.blend would mix in random weights. Give model.weights.")
    if kept and (settings.augment.views or not shares_frozen_blocks(settings)):
        raise UserError(
            "data.kept_views needs frozen blocks (model.trained_blocks), and whole views that all "
            "have one recipe. Set it to 0."
        )
    if 0 < kept < views:
        raise UserError(f"A step takes {views} views of an image, so data.kept_views must too.")


def _validate_batch(settings: Settings, devices: int) -> None:
    batch, groups, queue = settings.batch_size, settings.model.bn_groups, settings.method.queue_size
    if batch % devices or batch % groups:
        what = f"the {devices} devices" if batch % devices else f"model.bn_groups, {groups} groups"
        raise UserError(
            f"batch_size {batch} is not divisible by {what}. "
            f"Make it a multiple of {math.lcm(devices, groups)}."
        )
    if batch == groups:
        raise UserError(
            f"batch_size {batch} leaves one image in each of the {groups} batch-norm groups. "
            "Raise it, or lower model.bn_groups."
        )
    if settings.method.negatives != "batch" and queue < batch:
        raise UserError(
            f"method.queue_size {queue} is shorter than batch_size {batch}. "
            "A queue must hold at least one batch."
        )


def _validate_network(settings: Settings) -> None:
    model, backbone = settings.model, build_backbone(settings)
    family_of(model.backbone).check(backbone)
    widths = [backbone.features]
    for head in ("projector", "predictor", "teacher_head"):
        text = getattr(model, head)
        try:
            widths.append(output_width(parse_head(text), widths[-1]))
        except ValueError as error:
            raise UserError(f"model.{head}: {error}.") from None
    _, keys, queries, _ = widths
    if keys != queries:
        raise UserError(
            f"model.predictor ends at width {queries} and model.projector at {keys}. "
            "Queries and keys need the same width."
        )
