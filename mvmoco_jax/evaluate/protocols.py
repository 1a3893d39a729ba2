"""The papers' ways to score an encoder by training on labels."""

from typing import NamedTuple

import jax
import optax

from mvmoco_jax.augment.recipes import Recipe
from mvmoco_jax.method.supervised import Classifier
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.heads import uniform
from mvmoco_jax.optim.schedules import RunLength, rate_schedule

QUICK = "quick"
CROP_AND_FLIP = Recipe(crop_area=(0.08, 1.0), jitter=0.0, grey=0.0)
_MOMENTUM, _TRUST = 0.9, 0.001


class Protocol(NamedTuple):
    epochs: int
    batch_size: int
    rate: float  # the head's
    drop: float | None = 0.1  # the rate's factor at 60% and 80% of the run; None is a cosine
    lars: bool = False
    backbone_rate: float = 0.0
    labels: float = 1.0  # the share that is used

    def classifier(self, backbone: Backbone, classes: int, length: RunLength) -> Classifier:
        rate = rate_schedule(
            "step" if self.drop else "cosine_by_epoch",
            self.rate,
            length,
            milestones=(0.6, 0.8),
            milestone_factor=self.drop or 1,
        )
        # Unlike MoCo v3's LARS, this one scales the momentum, and that of biases too.
        trust = [optax.scale_by_trust_ratio(trust_coefficient=_TRUST)] if self.lars else []
        start = uniform(backbone.features**-0.5)
        return Classifier(
            backbone=backbone.clone(groups=1, frozen_statistics=False, trained_blocks=0),
            classes=classes,
            head_start=start if self.backbone_rate else jax.nn.initializers.normal(0.01),
            direction=optax.chain(optax.trace(_MOMENTUM), *trust),
            rate=rate,
            backbone_share=self.backbone_rate / self.rate,
        )


PROTOCOLS = {
    "linear_moco": Protocol(100, 256, 30.0),
    "linear_multiview": Protocol(100, 16, 30.0),
    "linear_multiview_128": Protocol(100, 128, 30.0),
    "linear_fast_moco": Protocol(90, 4096, 0.8, drop=None, lars=True),
    "finetune_1": Protocol(20, 256, 5.0, drop=0.2, backbone_rate=0.02, labels=0.01),
    "finetune_10": Protocol(20, 256, 0.2, drop=0.2, backbone_rate=0.01, labels=0.1),
}
