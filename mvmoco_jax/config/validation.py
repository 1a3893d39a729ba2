"""Refuses settings that cannot work together, before anything is compiled."""

import math

from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.config.query_checks import validate_queries
from mvmoco_jax.config.schema import MAX_STEPS, Settings
from mvmoco_jax.errors import UserError
from mvmoco_jax.models.families import family_of
from mvmoco_jax.models.heads import output_width, parse_head
from mvmoco_jax.optim.schedules import RunLength


def validate(settings: Settings, devices: int) -> None:
    validate_queries(settings)
    _validate_batch(settings, devices)
    _validate_network(settings)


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
    for head, text in (("projector", model.projector), ("predictor", model.predictor)):
        try:
            widths.append(output_width(parse_head(text), widths[-1]))
        except ValueError as error:
            raise UserError(f"model.{head}: {error}.") from None
    _, keys, queries = widths
    if keys != queries:
        raise UserError(
            f"model.predictor ends at width {queries} and model.projector at {keys}. "
            "Queries and keys need the same width."
        )
