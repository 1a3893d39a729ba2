"""A run's pure functions, jitted over the devices."""

from functools import cached_property, partial
from typing import Any

import jax
from ml_collections import ConfigDict

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.build import build_method, build_recipes
from mvmoco_jax.core.randomness import Stream, stream_key
from mvmoco_jax.core.state import State, initial_state
from mvmoco_jax.core.step import repeat, train_step
from mvmoco_jax.models.weights import Weights
from mvmoco_jax.runtime.compile_cache import keep_compiled_programs
from mvmoco_jax.runtime.devices import Devices, place


class Trainer:
    def __init__(
        self, config: ConfigDict, inputs: InputFormat, images: int, devices: Devices
    ) -> None:
        keep_compiled_programs()
        self.config, self.inputs, self.devices = config, inputs, devices
        self.precision = devices.precision(config.precision)
        self.steps_per_epoch: int = images // config.batch_size
        self.total_steps: int = config.epochs * self.steps_per_epoch
        self.method = build_method(config, self.steps_per_epoch, self.precision)
        self.recipes = build_recipes(config)
        step = partial(train_step, self.method, self.recipes, inputs, devices.shard)
        self.steps = devices.jit(partial(repeat, step), donate_argnums=0)
        self._initial_key = stream_key(config.seed, Stream.INITIAL_STATE)
        self._initialise = devices.jit(
            partial(initial_state, self.method, batch_size=config.batch_size), once=True
        )

    @cached_property
    def step_key(self) -> jax.Array:
        bits = jax.random.key_data(stream_key(self.config.seed, Stream.STEP))
        key: jax.Array = jax.random.wrap_key_data(place(bits, self.devices.replicated))
        return key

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
