"""The trainer for momentum contrast."""

from functools import partial

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.build import build_method, build_views
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.method.randomness import Stream
from mvmoco_jax.method.step import initial_state, train_step
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.training.trainer import Trainer


class Pretrainer(Trainer):
    def __init__(
        self, settings: Settings, inputs: InputFormat, length: RunLength, devices: Devices
    ) -> None:
        self.precision = devices.precision(settings.precision)
        self.method, views = build_method(settings, length, self.precision), build_views(settings)
        step = partial(train_step, self.method, views, inputs, devices.shard)
        initialise = partial(initial_state, self.method, inputs.channels)
        super().__init__(
            settings, inputs, views, length, devices, step, initialise, Stream.INITIAL_STATE
        )
