"""The recipes that are timed. Pixels are random, since speed does not depend on them."""

from typing import Any, NamedTuple, Self

import numpy as np

from mvmoco_jax import load_config
from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.automatic import resolve
from mvmoco_jax.config.fields import flatten, to_settings
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.optim.schedules import RunLength

PRESETS = (
    "moco_v2",
    "moco_v3",
    "fast_moco",
    "mvmoco_plain",
    "mvmoco",
)
SIZES = ("small", "resnet18", "resnet50")

_RESNET50 = {"model.backbone": "resnet50", "model.stem": "imagenet", "data.image_size": 224}


class Case(NamedTuple):
    config: Settings
    images: int  # in an epoch
    steps: int  # in a turn that times steps alone

    @property
    def inputs(self) -> InputFormat:
        return InputFormat(self.config.data.image_size, (0.5,) * 3, (0.25,) * 3)

    @property
    def length(self) -> RunLength:
        return RunLength.of(self.config.epochs, self.images, self.config.batch_size)

    def pixels(self) -> Pixels:
        side = self.config.data.image_size
        return np.random.default_rng(0).integers(0, 256, (self.images, side, side, 3), np.uint8)

    def changed(self, fields: dict[str, Any]) -> Self:
        return self._replace(config=to_settings(flatten(self.config) | fields))

    def __str__(self) -> str:
        config = self.config
        return (
            f"{config.preset}, {config.model.backbone} of width {config.model.width}, "
            f"{config.data.image_size} pixels, batch {config.batch_size}"
        )


def case(size: str, preset: str, on_cpu: bool) -> Case:
    """On a CPU, the large networks get a smaller batch and a short epoch."""
    fields = flatten(load_config(f"{'small' if size == 'small' else 'cifar10'}:{preset}"))
    fields["method.feature_steps"] = 0  # the peers have no such loss
    config = resolve(fields, images=10_000)  # the rates that this settles change no time
    if size == "small":
        return Case(config, 10_000, 20 if on_cpu else 78)
    if size == "resnet18":
        batch, images, steps = (128, 384, 2) if on_cpu else (512, 50_000, 48)
        return Case(config, images, steps).changed({"batch_size": batch})
    batch, images, steps = (16, 32, 1) if on_cpu else (64, 4096, 16)
    return Case(config, images, steps).changed(_RESNET50 | {"batch_size": batch})
