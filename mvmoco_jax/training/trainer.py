"""Any training, on labels or without them: its pure functions, jitted over the devices."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import jax

from mvmoco_jax.augment.recipes import InputFormat, View
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.loaders.resident import EpochLoader, resident_loader
from mvmoco_jax.data.loaders.streaming import StreamingLoader
from mvmoco_jax.data.threads import usable_cores
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.method.randomness import Stream, stream_key
from mvmoco_jax.method.state import Frozen, State
from mvmoco_jax.method.step import Step, repeat
from mvmoco_jax.models.backbone import Variables
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.workdir.workdir import Workdir

Loader = EpochLoader | StreamingLoader


class Trainer:
    """What the loop needs.

    Args:
        settings: the batch, the seed, the loader, and when to log and to save.
        inputs: what the network expects.
        views: those that the step draws of each image.
        length: the epochs and their steps.
        devices: where it runs.
        step: the pure step, written for the global batch.
        initialise: the first state and the frozen weights, from a key and a backbone to start from.
        stream: where that key comes from.
        precision: of the step's arithmetic.
    """

    def __init__(
        self,
        settings: Settings,
        inputs: InputFormat,
        views: Sequence[View],
        length: RunLength,
        devices: Devices,
        step: Step,
        initialise: Callable[[jax.Array, Any], tuple[State, Frozen]],
        stream: Stream,
        precision: str = "float32",
    ) -> None:
        self.settings, self.inputs, self.views = settings, inputs, views
        self.length, self.devices, self.precision = length, devices, precision
        exact = precision == "float32"
        self.steps = devices.jit(partial(repeat, step), exact=exact, donate_argnums=0)
        self._initialise = devices.jit(initialise, once=True)
        self._initial_key = stream_key(settings.seed, stream)

    def initial(self, start: Variables | None = None) -> tuple[State, Frozen]:
        first: tuple[State, Frozen] = self._initialise(self._initial_key, start)
        return first

    def abstract(self, start: Variables | None = None) -> tuple[Any, Any]:
        """The same as shapes with today's sharding, to restore a checkpoint into."""
        shapes: tuple[Any, Any] = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.devices.replicated),
            self._initialise.eval_shape(self._initial_key, start),
        )
        return shapes

    def loader(self, images: Images, backbone: Variables, steps: range) -> Loader:
        settings, devices = self.settings, self.devices
        shared = settings.batch_size, settings.seed, usable_cores(settings.data.workers)
        if settings.data.loader == "resident":
            return resident_loader(images, *shared, devices.replicated)
        share = devices.split, devices.own_rows(settings.batch_size)
        return StreamingLoader(images, *shared, *share, self.views, steps)

    def further_frozen(self, workdir: Workdir, images: Images) -> Frozen:
        """What the step needs beside the network's own weights."""
        return {}

    @cached_property
    def step_key(self) -> jax.Array:
        bits = jax.random.key_data(stream_key(self.settings.seed, Stream.STEP))
        key: jax.Array = jax.random.wrap_key_data(self.devices.replicate(bits))
        return key
