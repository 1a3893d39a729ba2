"""Images to embeddings: a backbone's pooled features."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.pixels import Pixels, fit
from mvmoco_jax.data.threads import in_threads, usable_cores
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.models.backbone import Backbone, Variables
from mvmoco_jax.terminal import tracked

Features = NDArray[np.float32]


@dataclass(frozen=True)
class Encoder:
    """Encodes in blocks. Features are float32, whatever the backbone computes in.

    Attributes:
        backbone: the Flax module.
        variables: its weights and statistics.
        inputs: the size and normalisation that it expects.
        devices: those that share each block; by default this process's own.
        beside: other variables with the same frozen blocks, which are then computed only once.
            Their features follow in each row.
    """

    backbone: Backbone
    variables: Variables
    inputs: InputFormat
    devices: Devices = field(default_factory=lambda: Devices(jax.local_devices()))
    beside: Sequence[Variables] = ()

    def __call__(
        self, images: Images, between_blocks: Callable[[], None] = lambda: None
    ) -> Features:
        """`[images, features]` on every host, which reads only its share of the images."""
        count, block = len(images), self._block(len(images))
        rows = self.devices.own_rows(block)
        own = np.flatnonzero(np.isin(np.arange(count) % block, rows))
        mine = images if len(own) == count else images.take(own)
        pixels = tracked(fitted(mine, self.inputs), len(mine), "Encoding")
        features = np.empty((count, self._width), np.float32)
        for start in range(0, count, block):
            between_blocks()
            encoded = self._encode_block(list(islice(pixels, len(rows))), len(rows))
            features[start : start + block] = encoded[: count - start]
        next(pixels, None)  # ends the progress bar
        return features

    def encode_fitted(self, images: Iterable[Pixels], most: int) -> Features:
        """Takes up to `most` images of the input size, and holds few blocks of them at a time."""
        features, done = np.empty((most, self._width), np.float32), 0
        remaining, block = iter(images), self._block(most)

        def encode(start: int, part: list[Pixels]) -> None:
            features[start : start + len(part)] = self._encode_block(part, block)[: len(part)]

        # A second block fills the gaps that one leaves. Several devices must agree on an order.
        at_once, running = 2 if self.devices.count == 1 else 1, deque[Future[None]]()
        with ThreadPoolExecutor(at_once) as pool:
            while part := list(islice(remaining, block)):
                if done:
                    running.append(pool.submit(encode, done, part))
                else:  # it compiles, which Ctrl-C must be able to end
                    encode(done, part)
                done += len(part)
                if len(running) > at_once:
                    running.popleft().result()
        for future in running:
            future.result()
        return features[:done]

    def with_precision(self, precision: str) -> Self:
        """It takes the values of the setting `precision`."""
        dtype = jnp.dtype(self.devices.precision(precision, self.backbone.has_cpu_bfloat16))
        backbone = self.backbone.clone(dtype=dtype, float32_maps=self.devices.are_cpus)
        return replace(self, backbone=backbone)

    @cached_property
    def _placed(self) -> Any:
        return self.devices.replicate([self.variables, *self.beside])

    @property
    def _width(self) -> int:
        return self.backbone.features * (1 + len(self.beside))

    def _block(self, images: int) -> int:
        return self.devices.block(images, self.backbone.cpu_block_pixels // self.inputs.size**2)

    def _encode_block(self, own: list[Pixels], rows: int) -> Features:
        size, channels = self.inputs.size, self.inputs.channels
        padded = np.zeros((rows, size, size, channels), np.uint8)
        for row, image in enumerate(own):
            padded[row] = image
        encode = _jitted(self.backbone, self.inputs, self.devices)
        return np.asarray(encode(self._placed, self.devices.from_own_rows(padded)))


@lru_cache(maxsize=4)  # a run's encoders differ only in their variables
def _jitted(backbone: Backbone, inputs: InputFormat, devices: Devices) -> Any:
    rest = backbone.clone(takes_activations=True)

    def encode(variables: Sequence[Variables], images: jax.Array) -> Any:
        x = inputs.normalise(images / 255)
        shared = backbone.apply(variables[0], x, method=Backbone.activations)
        features: list[Any] = [rest.apply(each, shared, train=False) for each in variables]
        return jnp.concatenate(features, axis=1)

    return devices.jit(encode)


def fitted(images: Images, inputs: InputFormat) -> Iterator[Pixels]:
    size, crop = inputs.size, inputs.crop
    if images.array is not None and images.array.shape[1:3] == (size, size):
        return iter(images.array)
    return in_threads(lambda i: fit(images[i], size, crop), range(len(images)), usable_cores())
