"""Turns settings into the objects that the step computes with."""

import math
from dataclasses import asdict
from functools import partial

import jax
import jax.numpy as jnp
import optax

from mvmoco_jax.augment.recipes import RECIPES, Recipe, View
from mvmoco_jax.config.schema import MethodSettings, Settings
from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.method.ema import ema_keys
from mvmoco_jax.method.method import Method, Target
from mvmoco_jax.method.objectives import OBJECTIVES
from mvmoco_jax.method.pairing import LOCAL_AREA, Pairing, pair
from mvmoco_jax.method.queries import VARIANTS, Patching, Sample, Variant
from mvmoco_jax.method.teacher import teacher_keys
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.families import make_backbone
from mvmoco_jax.models.family import Architecture
from mvmoco_jax.models.heads import Head, parse_head
from mvmoco_jax.models.network import Network, cancelled_offsets
from mvmoco_jax.optim.optimizers import make_optimizer
from mvmoco_jax.optim.schedules import RunLength, momentum_schedule, peak_rate, rate_schedule


def build_backbone(settings: Settings, precision: str = "float32") -> Backbone:
    model = settings.model
    return make_backbone(
        Architecture(model.backbone, model.width, model.stem, model.options),
        image_size=settings.data.image_size,
        groups=model.bn_groups,
        zero_last_scale=model.zero_last_scale,
        frozen_statistics=bool(model.weights) and model.freeze_pretrained_statistics,
        trained_blocks=model.trained_blocks,
        remat=model.remat,
        dtype=jnp.dtype(precision),
    )


def build_network(settings: Settings, precision: str) -> Network:
    model, method = settings.model, settings.method

    def head(*texts: str) -> Head:
        return Head(sum(map(parse_head, texts), ()), jnp.dtype(precision))

    return Network(
        build_backbone(settings, precision),
        # Only EMA targets need these two.
        head(model.projector) if method.targets else head(),
        head(model.predictor) if method.targets else head(),
        head(model.teacher_head, f"{method.teacher_features} bias") if method.teacher else None,
    )


def shares_frozen_blocks(settings: Settings) -> bool:
    """Whether queries come from whole views, so that their frozen part is the keys' too."""
    whole = all(source.variant == Variant() for source in build_pairing(settings.method).queries)
    return whole and build_backbone(settings).frozen_blocks > 0


def kept_bytes_per_view(settings: Settings) -> int:
    backbone = build_backbone(settings)
    apply = partial(backbone.apply, method=Backbone.activations)
    example = jax.eval_shape(partial(backbone.example, 3))
    return 2 * math.prod(jax.eval_shape(apply, backbone.abstract_variables(3), example).shape[1:])


def _peak_rate(settings: Settings) -> float:
    optimizer = settings.optimizer
    return peak_rate(optimizer.learning_rate, settings.batch_size, optimizer.base_batch_size)


def build_rate(settings: Settings, length: RunLength) -> optax.Schedule:
    optimizer = settings.optimizer
    return rate_schedule(
        optimizer.schedule,
        _peak_rate(settings),
        length,
        warmup_epochs=optimizer.warmup_epochs,
        warmup_from=optimizer.warmup_from,
        milestones=optimizer.milestones,
        milestone_factor=optimizer.milestone_factor,
    )


def build_optimizer(
    settings: Settings, length: RunLength, precision: str = "float32"
) -> optax.GradientTransformation:
    optimizer, peak = settings.optimizer, optax.constant_schedule(_peak_rate(settings))
    return make_optimizer(
        optimizer.name,
        build_rate(settings, length),
        momentum=optimizer.momentum,
        weight_decay=optimizer.weight_decay,
        decay_norms_and_biases=optimizer.decay_norms_and_biases,
        trust=optimizer.trust,
        clip_norm=optimizer.clip_norm,
        backbone_share=optimizer.pretrained_share if settings.model.weights else 1.0,
        predictor_rate=peak if optimizer.constant_predictor_rate else None,
        cancelled=cancelled_offsets(build_network(settings, "float32")),
        tokens_are_kernels=optimizer.tokens_are_kernels,
        exact=precision == "float32",
    )


def build_patching(method: MethodSettings) -> Patching:
    return Patching(method.grid, method.subset, method.combine_stage)


def build_pairing(method: MethodSettings) -> Pairing:
    return pair(
        VARIANTS[method.queries],
        build_patching(method),
        targets=method.targets,
        symmetric=method.symmetric,
        every_view=method.every_view,
        same_view=method.same_view,
        local_crops=method.local_crops,
        teacher=bool(method.teacher),
    )


def build_targets(settings: Settings, network: Network) -> tuple[Target, ...]:
    method = settings.method
    objective = partial(OBJECTIVES[method.objective], temperature=method.temperature)
    copies = range(method.targets) if method.topology == "chain" else [0] * method.targets
    groups, is_even = settings.model.bn_groups, method.shuffle == "even"
    shuffled, interleaved = groups > 1 and not is_even, groups * (groups > 1 and is_even)
    averages = [
        Target(partial(ema_keys, network, i), objective, shuffled, interleaved=interleaved)
        for i in copies
    ]
    teacher = Target(teacher_keys, objective, head="teacher_head", weight=method.teacher_weight)
    return (*averages, teacher) if method.teacher else tuple(averages)


def build_method(settings: Settings, length: RunLength, precision: str) -> Method:
    method, pairing = settings.method, build_pairing(settings.method)
    network = build_network(settings, precision)
    if shares_frozen_blocks(settings):
        network = network.clone(backbone=network.backbone.clone(takes_activations=True))
    targets = build_targets(settings, network)
    terms = sum(q.weight * targets[key.target].weight for q in pairing.queries for key in q.keys)
    scales = {"mean": 1 / terms, "sum": 1.0, "two_tau": 2 * method.temperature}
    fading = optax.polynomial_schedule(1.0, 0.0, power=2, transition_steps=method.feature_steps)
    return Method(
        network=network,
        optimizer=build_optimizer(settings, length, precision),
        rate=build_rate(settings, length),
        targets=targets,
        ema_copies=method.targets if method.topology == "chain" else min(method.targets, 1),
        momentum=momentum_schedule(method.momentum_schedule, method.momentum, length.total_steps),
        queue_size=None if method.negatives == "batch" else method.queue_size,
        batch_negatives=method.negatives != "queue",
        mask_own_image=method.mask_own_image,
        pairing=pairing,
        loss_scale=scales[method.loss_scale],
        feature_weight=fading if method.feature_steps else None,
    )


def build_views(settings: Settings) -> list[View]:
    """The whole views, and then the sampled crops.

    Each has the named recipe, changed by the other fields, and then by its own changes.
    """
    method, shared = settings.method, asdict(settings.augment)
    pairing = build_pairing(method)
    samples = [Sample(1, 1, 1)] * pairing.views + [*pairing.samples]
    changes, views = dict(enumerate(shared.pop("views"))), []
    for i, sample in enumerate(samples):
        local = {"crop_area": LOCAL_AREA} if method.local_crops and i == len(samples) - 1 else {}
        fields = shared | local | changes.get(i, {})
        named = RECIPES[fields.pop("recipe")]
        recipe = Recipe(**named | {name: fields[name] for name in fields if fields[name] != AUTO})
        height, width = (round(side * settings.data.image_size) for side in sample[:2])
        views.append(
            View(recipe.shaped(sample.width / sample.height), (height, width), sample.number)
        )
    return views
