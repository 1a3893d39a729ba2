"""The papers' ways to score an encoder by training on labels."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mvmoco_jax.augment.recipes import Recipe
from mvmoco_jax.method.supervised import Classifier
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.heads import uniform
from mvmoco_jax.optim.schedules import RunLength, rate_schedule

QUICK = "quick"
_CROP_AND_FLIP = Recipe(crop_area=(0.08, 1.0), jitter=0.0, grey=0.0)
_MOMENTUM, _TRUST = 0.9, 0.001


class Protocol(NamedTuple):
    epochs: int
    batch_size: int
    rate: float  # the head's
    schedule: str = "step"
    drop: float = 0.1  # the step schedule's factor, at 60% and 80% of the run
    lars: bool = False
    backbone_rate: float = 0.0
    labels: float = 1.0  # the share that is used
    interpolation: str = "bilinear"
    revision: int = 0  # raised when it is corrected, so that no older training is resumed

    @property
    def recipe(self) -> Recipe:
        return replace(_CROP_AND_FLIP, interpolation=self.interpolation)

    def classifier(self, backbone: Backbone, classes: int, length: RunLength) -> Classifier:
        rate = rate_schedule(
            self.schedule, self.rate, length, milestones=(0.6, 0.8), milestone_factor=self.drop
        )
        start = uniform(backbone.features**-0.5)
        return Classifier(
            backbone=backbone.clone(groups=1, frozen_statistics=False, trained_blocks=0),
            classes=classes,
            head_start=start if self.backbone_rate else jax.nn.initializers.normal(0.01),
            direction=_fast_mocos_lars() if self.lars else optax.chain(optax.trace(_MOMENTUM)),
            rate=rate,
            backbone_share=self.backbone_rate / self.rate,
        )


def _fast_mocos_lars() -> optax.GradientTransformation:
    """The trust ratio comes from the raw gradient, and scales the momentum, of biases too."""
    trace = optax.trace(_MOMENTUM)

    def scaled(momentum: jax.Array, grad: jax.Array, weights: jax.Array) -> jax.Array:
        size, steepness = jnp.linalg.norm(weights), jnp.linalg.norm(grad)
        ratio = _TRUST * size / (steepness + 1e-8)
        return momentum * jnp.where((size > 0) & (steepness > 0), ratio, 1)

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        momentum, state = trace.update(grads, state)
        return jax.tree.map(scaled, momentum, grads, params), state

    return optax.GradientTransformation(trace.init, update)


PROTOCOLS = {
    "linear_moco": Protocol(100, 256, 30.0),
    "linear_multiview": Protocol(100, 16, 30.0),
    "linear_multiview_128": Protocol(100, 128, 30.0),
    # Its rates of 0.1 and 3 are for a batch of 256.
    "linear_moco_v3": Protocol(90, 1024, 0.4, "cosine_by_epoch"),
    "linear_moco_v3_vit": Protocol(90, 1024, 12.0, "cosine_by_epoch"),
    "linear_fast_moco": Protocol(
        90, 4096, 0.8, "cosine", lars=True, interpolation="bicubic", revision=1
    ),
    "finetune_1": Protocol(20, 256, 5.0, drop=0.2, backbone_rate=0.02, labels=0.01),
    "finetune_10": Protocol(20, 256, 0.2, drop=0.2, backbone_rate=0.01, labels=0.1),
    "finetune": Protocol(20, 256, 0.2, drop=0.2, backbone_rate=0.01),
}
