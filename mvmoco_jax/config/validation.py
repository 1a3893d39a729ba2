"""Refuses settings that cannot work, before anything is compiled."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from mvmoco_jax.augment.geometry import INTERPOLATIONS
from mvmoco_jax.augment.recipes import RECIPES
from mvmoco_jax.config.defaults import AUTO
from mvmoco_jax.config.fields import MAY_BE_AUTO, flatten
from mvmoco_jax.config.presets import PRESETS
from mvmoco_jax.config.query_checks import validate_queries
from mvmoco_jax.core.optimizers import OPTIMIZERS
from mvmoco_jax.core.queries import VARIANTS
from mvmoco_jax.core.schedules import MOMENTUM_SCHEDULES, RATE_SCHEDULES
from mvmoco_jax.errors import UserError
from mvmoco_jax.models.backbone import STEMS
from mvmoco_jax.models.heads import output_width, parse_head
from mvmoco_jax.models.network import BACKBONES
from mvmoco_jax.models.resnet import STAGES
from mvmoco_jax.models.vit import HEADS, VITS

MAX_STEPS = 2**31 - 1  # the state counts them in int32


class Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]


def _one_of(choices: Collection[str]) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def _at_least(low: int) -> Rule:
    return Rule(f"at least {low}", lambda value: value >= low)


def _between(low: float, high: float) -> Rule:
    return Rule(f"between {low} and {high}", lambda value: low <= value <= high)


def _range(limit: float = math.inf) -> Rule:
    return Rule(
        "(low, high) with 0 < low <= high" + (f" <= {limit}" if limit < math.inf else ""),
        lambda pair: len(pair) == 2 and 0 < pair[0] <= pair[1] <= limit,
    )


_SHARE = _between(0, 1)
_POSITIVE = Rule("above 0", lambda value: value > 0)

_RULES = {
    "preset": _one_of(PRESETS),
    "seed": _between(0, 2**32 - 1),
    "epochs": _at_least(1),
    "batch_size": _at_least(2),
    "precision": _one_of(("auto", "float32", "bfloat16")),
    "log_every_steps": _at_least(1),
    "data.image_size": _at_least(2),
    "data.labels": _one_of((AUTO, "folders", "none")),
    "data.holdout": _between(0, 0.5),
    "data.stored_size": _at_least(2),
    "data.loader": _one_of((AUTO, "resident", "streaming")),
    "data.workers": _at_least(0),
    "model.backbone": _one_of(BACKBONES),
    "model.width": _at_least(1),
    "model.stem": _one_of(STEMS),
    "model.bn_groups": _at_least(1),
    "method.targets": _at_least(1),
    "method.topology": _one_of(("chain", "star")),
    "method.momentum": _SHARE,
    "method.momentum_schedule": _one_of(MOMENTUM_SCHEDULES),
    "method.negatives": _one_of(("queue", "batch", "both")),
    "method.queries": _one_of(VARIANTS),
    "method.grid": _at_least(1),
    "method.subset": _at_least(1),
    "method.combine_stage": _between(0, STAGES - 1),
    "method.local_crops": _between(0, 64),
    "method.temperature": _POSITIVE,
    "method.loss_scale": _one_of(("mean", "sum", "two_tau")),
    "augment.recipe": _one_of(RECIPES),
    "augment.crop_area": _range(1),
    "augment.crop_aspect": _range(),
    "augment.interpolation": _one_of(INTERPOLATIONS),
    "augment.flip": _SHARE,
    "augment.flip_vertical": _SHARE,
    "augment.transpose": _SHARE,
    "augment.jitter": _SHARE,
    "augment.jitter_strengths": Rule(
        "(brightness, contrast, saturation, hue), none negative and hue at most 0.5",
        lambda strengths: len(strengths) == 4 and min(strengths) >= 0 and strengths[3] <= 0.5,
    ),
    "augment.grey": _SHARE,
    "augment.blur": _SHARE,
    "augment.blur_sigma": _range(56),
    "augment.solarize": _SHARE,
    "optimizer.name": _one_of(OPTIMIZERS),
    "optimizer.learning_rate": _at_least(0),
    "optimizer.base_batch_size": _at_least(0),
    "optimizer.pretrained_share": _at_least(0),
    "optimizer.momentum": _SHARE,
    "optimizer.weight_decay": _at_least(0),
    "optimizer.trust": _POSITIVE,
    "optimizer.clip_norm": _at_least(0),
    "optimizer.schedule": _one_of(RATE_SCHEDULES),
    "optimizer.warmup_epochs": _at_least(0),
    "optimizer.warmup_from": _SHARE,
    "optimizer.milestones": Rule(
        "shares of the run, between 0 and 1", lambda shares: all(map(_SHARE.holds, shares))
    ),
    "optimizer.milestone_factor": _SHARE,
    "checkpoint.every_steps": _at_least(0),
    "checkpoint.every_minutes": _at_least(0),
    "checkpoint.keep": _at_least(1),
    "eval.every_epochs": _at_least(0),
    "eval.neighbours": _at_least(1),
    "eval.train_images": _at_least(10),
    "profile.steps": _at_least(0),
    "profile.after_step": _at_least(0),
}


def validate(config: ConfigDict, devices: int) -> None:
    """Checks all that can be known without the data, and so all but what is still "auto"."""
    views = [flatten(view, "augment.") for view in config.augment.views]
    for fields in (flatten(config), *views):
        for name, value in fields.items():
            left_open = value == AUTO and name in MAY_BE_AUTO
            if name in _RULES and not left_open and not _RULES[name].holds(value):
                raise UserError(f"{name} must be {_RULES[name].wanted}; it is {value!r}.")
    model = config.model
    validate_queries(config)
    if AUTO not in (config.batch_size, model.bn_groups, config.method.queue_size):
        _validate_batch(config, devices)
    if AUTO not in (model.backbone, model.width):
        _validate_network(model)


def validate_size(config: ConfigDict, images: int) -> None:
    """Checks the settings against the number of training images."""
    if config.batch_size > images:
        raise UserError(
            f"batch_size {config.batch_size} is larger than the data, "
            f"{images} training images. Lower batch_size."
        )
    if config.epochs * (images // config.batch_size) > MAX_STEPS:
        raise UserError(f"epochs {config.epochs} makes more than {MAX_STEPS:,} steps. Lower it.")


def _validate_batch(config: ConfigDict, devices: int) -> None:
    batch, groups, queue = config.batch_size, config.model.bn_groups, config.method.queue_size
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
    if config.method.negatives != "batch" and queue < batch:
        raise UserError(
            f"method.queue_size {queue} is shorter than batch_size {batch}. "
            "A queue must hold at least one batch."
        )


def _validate_network(model: ConfigDict) -> None:
    widths = [BACKBONES[model.backbone](width=model.width).features]
    if model.backbone in VITS and widths[0] % HEADS:
        raise UserError(
            f"model.width {model.width} gives {model.backbone} {widths[0]} features, which its "
            f"{HEADS} heads cannot share. Make it even."
        )
    for head in ("projector", "predictor"):
        try:
            widths.append(output_width(parse_head(model[head]), widths[-1]))
        except ValueError as error:
            raise UserError(f"model.{head}: {error}.") from None
    _, keys, queries = widths
    if keys != queries:
        raise UserError(
            f"model.predictor ends at width {queries} and model.projector at {keys}. "
            "Queries and keys need the same width."
        )
