"""SGD, LARS and AdamW, in the order of operations of the papers' PyTorch code, and Muon."""

from collections.abc import Collection
from typing import Any

import jax
import optax

from mvmoco_jax.optim.muon import scale_by_muon

OPTIMIZERS = ("sgd", "lars", "adamw", "muon")


def _weights_only(params: Any) -> Any:
    """Leaves out biases and batch norm."""
    return jax.tree.map(lambda param: param.ndim > 1, params)


def make_optimizer(
    name: str,
    rate: optax.Schedule,
    *,
    momentum: float,
    weight_decay: float,
    decay_norms_and_biases: bool = True,
    trust: float = 0.001,
    clip_norm: float = 0.0,
    backbone_share: float = 1.0,
    predictor_rate: optax.Schedule | None = None,
    cancelled: Collection[tuple[str, ...]] = (),
    tokens_are_kernels: bool = False,
    exact: bool = True,
) -> optax.GradientTransformation:
    """Clips, finds a direction, and applies the rate last.

    `optax.lars` would apply the rate before momentum, which differs once the rate changes.
    Muon leaves out the weights whose paths are in `cancelled`. Unless it is `exact`, it takes a
    faster way, which rounds more.
    """
    decay = optax.add_decayed_weights(
        weight_decay, mask=None if decay_norms_and_biases else _weights_only
    )
    trust_ratio = optax.masked(optax.scale_by_trust_ratio(trust_coefficient=trust), _weights_only)
    direction = {
        "sgd": [decay, optax.trace(momentum)],
        "lars": [decay, trust_ratio, optax.trace(momentum)],
        "adamw": [optax.scale_by_adam(b1=momentum), decay],
        "muon": [scale_by_muon(momentum, cancelled, tokens_are_kernels, exact), decay],
    }[name]
    rates = optax.partition(
        {
            "backbone": optax.scale_by_learning_rate(lambda step: backbone_share * rate(step)),
            "projector": optax.scale_by_learning_rate(rate),
            "predictor": optax.scale_by_learning_rate(predictor_rate or rate),
        },
        lambda params: {part: "projector" if part == "teacher_head" else part for part in params},
    )
    clip = optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity()
    return optax.chain(clip, *direction, rates)
