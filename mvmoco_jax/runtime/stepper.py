"""What the loop needs of any training: its step, jitted over the devices, and its length."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
from ml_collections import ConfigDict

from mvmoco_jax.augment.recipes import InputFormat, View
from mvmoco_jax.core.randomness import Stream, stream_key
from mvmoco_jax.core.step import repeat
from mvmoco_jax.runtime.compile_cache import keep_compiled_programs
from mvmoco_jax.runtime.devices import Devices, place


class Stepper:
    def __init__(
        self,
        config: ConfigDict,
        inputs: InputFormat,
        views: Sequence[View],
        devices: Devices,
        step: Callable[..., Any],
        metrics: Sequence[str],
        steps_per_epoch: int,
        total_steps: int,
    ) -> None:
        keep_compiled_programs()
        self.config, self.inputs, self.views, self.devices = config, inputs, views, devices
        self.steps_per_epoch, self.total_steps = steps_per_epoch, total_steps
        self.steps = devices.jit(partial(repeat, step, names=metrics), donate_argnums=0)

    @cached_property
    def step_key(self) -> jax.Array:
        bits = jax.random.key_data(stream_key(self.config.seed, Stream.STEP))
        key: jax.Array = jax.random.wrap_key_data(place(bits, self.devices.replicated))
        return key
