"""Pretraining's pure functions, jitted over the devices."""

from functools import partial
from typing import Any

import jax
from ml_collections import ConfigDict

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.build import build_method, build_views
from mvmoco_jax.core.randomness import Stream, stream_key
from mvmoco_jax.core.state import State, initial_state
from mvmoco_jax.core.step import train_step
from mvmoco_jax.core.update import METRICS
from mvmoco_jax.models.weights import Weights
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.stepper import Stepper


class Trainer(Stepper):
    def __init__(
        self, config: ConfigDict, inputs: InputFormat, images: int, devices: Devices
    ) -> None:
        self.precision, epoch = devices.precision(config.precision), images // config.batch_size
        self.method, views = build_method(config, epoch, self.precision), build_views(config)
        step = partial(train_step, self.method, views, inputs, devices.shard)
        super().__init__(
            config, inputs, views, devices, step, METRICS, epoch, config.epochs * epoch
        )
        self._initial_key = stream_key(config.seed, Stream.INITIAL_STATE)
        self._initialise = devices.jit(
            partial(initial_state, self.method, batch_size=config.batch_size), once=True
        )

    def initial_state(self, start: Weights | None = None) -> State:
        backbone = start and start.variables(like=self.abstract_state().backbone)
        state: State = self._initialise(self._initial_key, backbone)
        return state

    def abstract_state(self) -> Any:
        """The state's shapes with today's sharding, to restore a checkpoint into."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.devices.replicated),
            self._initialise.eval_shape(self._initial_key, None),
        )
