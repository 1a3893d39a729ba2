"""Turns a config into the objects that `core` computes with."""

from typing import Any

import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from mvmoco_jax.augment.recipes import RECIPES, Recipe
from mvmoco_jax.config.defaults import AUTO
from mvmoco_jax.core.method import Method
from mvmoco_jax.core.optimizers import make_optimizer
from mvmoco_jax.core.schedules import momentum_schedule, rate_schedule
from mvmoco_jax.models.heads import Head, parse_head
from mvmoco_jax.models.network import BACKBONES, Network


def build_network(model: ConfigDict, precision: str) -> Network:
    dtype = jnp.dtype(precision)
    backbone = BACKBONES[model.backbone](
        width=model.width,
        stem=model.stem,
        groups=model.bn_groups,
        zero_last_scale=model.zero_last_scale,
        frozen_statistics=bool(model.weights) and model.freeze_pretrained_statistics,
        remat=model.remat,
        dtype=dtype,
    )
    projector, predictor = parse_head(model.projector), parse_head(model.predictor)
    return Network(backbone, Head(projector, dtype), Head(predictor, dtype))


def build_rate(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    optimizer = config.optimizer
    return rate_schedule(
        optimizer.schedule,
        optimizer.learning_rate,
        epochs=config.epochs,
        steps_per_epoch=steps_per_epoch,
        warmup_epochs=optimizer.warmup_epochs,
        warmup_from=optimizer.warmup_from,
        milestones=optimizer.milestones,
        milestone_factor=optimizer.milestone_factor,
    )


def build_optimizer(config: ConfigDict, steps_per_epoch: int) -> optax.GradientTransformation:
    optimizer = config.optimizer
    peak = optax.constant_schedule(optimizer.learning_rate)
    return make_optimizer(
        optimizer.name,
        build_rate(config, steps_per_epoch),
        momentum=optimizer.momentum,
        weight_decay=optimizer.weight_decay,
        decay_norms_and_biases=optimizer.decay_norms_and_biases,
        trust=optimizer.trust,
        clip_norm=optimizer.clip_norm,
        backbone_share=optimizer.pretrained_share if config.model.weights else 1.0,
        predictor_rate=peak if optimizer.constant_predictor_rate else None,
    )


def build_method(config: ConfigDict, steps_per_epoch: int, precision: str) -> Method:
    method = config.method
    terms = method.targets * (2 if method.symmetric else 1)
    scales = {"mean": 1 / terms, "sum": 1.0, "two_tau": 2 * method.temperature}
    total_steps = config.epochs * steps_per_epoch
    return Method(
        network=build_network(config.model, precision),
        optimizer=build_optimizer(config, steps_per_epoch),
        rate=build_rate(config, steps_per_epoch),
        targets=method.targets,
        chain=method.topology == "chain",
        momentum=momentum_schedule(method.momentum_schedule, method.momentum, total_steps),
        queue_size=method.queue_size if method.negatives == "queue" else None,
        mask_own_image=method.mask_own_image,
        grid=method.grid,
        subset=method.subset,
        symmetric=method.symmetric,
        temperature=method.temperature,
        loss_scale=scales[method.loss_scale],
        shuffle_keys=config.model.bn_groups > 1,
    )


def build_recipes(config: ConfigDict) -> list[Recipe]:
    """The named recipe, changed by the other fields, and then by each view's own changes."""

    def recipe(fields: dict[str, Any]) -> Recipe:
        named = RECIPES[fields.pop("recipe")]
        return Recipe(**named | {name: value for name, value in fields.items() if value != AUTO})

    shared = config.augment.to_dict()
    changes = dict(enumerate(shared.pop("views")))
    return [recipe(shared | changes.get(i, {})) for i in range(config.method.targets + 1)]
