"""Turns a config into the objects that `core` computes with."""

import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from mvmoco_jax.augment.recipes import RECIPES, Recipe, View
from mvmoco_jax.config.defaults import AUTO
from mvmoco_jax.core.method import Method
from mvmoco_jax.core.optimizers import make_optimizer
from mvmoco_jax.core.pairing import LOCAL_AREA, Pairing, pair
from mvmoco_jax.core.queries import VARIANTS, Patching, Sample
from mvmoco_jax.core.schedules import momentum_schedule, rate_schedule
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.heads import Head, parse_head
from mvmoco_jax.models.network import BACKBONES, Network, cancelled_offsets


def build_backbone(config: ConfigDict, precision: str = "float32") -> Backbone:
    model = config.model
    return BACKBONES[model.backbone](
        width=model.width,
        stem=model.stem,
        image_size=config.data.image_size,
        groups=model.bn_groups,
        zero_last_scale=model.zero_last_scale,
        frozen_statistics=bool(model.weights) and model.freeze_pretrained_statistics,
        remat=model.remat,
        dtype=jnp.dtype(precision),
    )


def build_network(config: ConfigDict, precision: str) -> Network:
    texts, dtype = (config.model.projector, config.model.predictor), jnp.dtype(precision)
    projector, predictor = (Head(parse_head(text), dtype) for text in texts)
    return Network(build_backbone(config, precision), projector, predictor)


def peak_rate(config: ConfigDict) -> float:
    base = config.optimizer.base_batch_size
    return float(config.optimizer.learning_rate * (config.batch_size / base if base else 1))


def build_rate(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    optimizer = config.optimizer
    return rate_schedule(
        optimizer.schedule,
        peak_rate(config),
        epochs=config.epochs,
        steps_per_epoch=steps_per_epoch,
        warmup_epochs=optimizer.warmup_epochs,
        warmup_from=optimizer.warmup_from,
        milestones=optimizer.milestones,
        milestone_factor=optimizer.milestone_factor,
    )


def build_optimizer(config: ConfigDict, steps_per_epoch: int) -> optax.GradientTransformation:
    optimizer, network = config.optimizer, build_network(config, "float32")
    peak = optax.constant_schedule(peak_rate(config))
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
        frozen=network.backbone.frozen,
        cancelled=cancelled_offsets(network),
    )


def build_patching(method: ConfigDict) -> Patching:
    return Patching(method.grid, method.subset, method.combine_stage)


def build_pairing(method: ConfigDict) -> Pairing:
    return pair(
        VARIANTS[method.queries],
        build_patching(method),
        targets=method.targets,
        symmetric=method.symmetric,
        every_view=method.every_view,
        same_view=method.same_view,
        local_crops=method.local_crops,
    )


def build_method(config: ConfigDict, steps_per_epoch: int, precision: str) -> Method:
    method, pairing = config.method, build_pairing(config.method)
    terms = sum(source.weight * len(source.keys) for source in pairing.queries)
    scales = {"mean": 1 / terms, "sum": 1.0, "two_tau": 2 * method.temperature}
    total_steps = config.epochs * steps_per_epoch
    return Method(
        network=build_network(config, precision),
        optimizer=build_optimizer(config, steps_per_epoch),
        rate=build_rate(config, steps_per_epoch),
        targets=method.targets,
        chain=method.topology == "chain",
        momentum=momentum_schedule(method.momentum_schedule, method.momentum, total_steps),
        queue_size=None if method.negatives == "batch" else method.queue_size,
        batch_negatives=method.negatives != "queue",
        mask_own_image=method.mask_own_image,
        pairing=pairing,
        temperature=method.temperature,
        loss_scale=scales[method.loss_scale],
        shuffle_keys=config.model.bn_groups > 1,
    )


def build_views(config: ConfigDict) -> list[View]:
    """The whole views, and then the sampled crops.

    Each has the named recipe, changed by the other fields, and then by its own changes.
    """
    method, shared = config.method, config.augment.to_dict()
    pairing = build_pairing(method)
    samples = [Sample(1, 1, 1)] * pairing.views + [*pairing.samples]
    changes, views = dict(enumerate(shared.pop("views"))), []
    for i, sample in enumerate(samples):
        local = {"crop_area": LOCAL_AREA} if method.local_crops and i == len(samples) - 1 else {}
        fields = shared | local | changes.get(i, {})
        named = RECIPES[fields.pop("recipe")]
        recipe = Recipe(**named | {name: fields[name] for name in fields if fields[name] != AUTO})
        height, width = (round(side * config.data.image_size) for side in sample[:2])
        views.append(
            View(recipe.shaped(sample.width / sample.height), (height, width), sample.number)
        )
    return views
