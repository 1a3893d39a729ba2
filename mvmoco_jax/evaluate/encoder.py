"""Images to embeddings: the online backbone's pooled features."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.core.state import State
from mvmoco_jax.data.dataset import Pictures, Pixels, in_threads, usable_cores
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.terminal import tracked

Features = NDArray[np.float32]

IMAGENET_SIZE, IMAGENET_RESIZE = 224, 256
_BLOCK_PER_DEVICE = 128
_PIXELS_PER_CPU = 2**19  # in a block; more would leave the cache


def resized_side(size: int) -> int:
    """The shorter side of an image whose centre of `size` is encoded."""
    return round(size * IMAGENET_RESIZE / IMAGENET_SIZE) if size >= IMAGENET_SIZE else size


def fit(image: Image.Image, size: int) -> Pixels:
    """The centre of an image whose shorter side is resized to `size`, or to 256 for 224."""
    width, height = image.size
    if (width, height) == (size, size):
        return np.asarray(image)
    side = min(height, width) * size / resized_side(size)
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box))


def fitted(pictures: Pictures, size: int) -> Iterator[Pixels]:
    if pictures.array is not None and pictures.array.shape[1:3] == (size, size):
        return iter(pictures.array)
    return in_threads(lambda i: fit(pictures[i], size), range(len(pictures)), usable_cores())


class Encoder:
    """Encodes in blocks, split over the devices, and in float32 however the run was trained."""

    def __init__(self, trainer: Trainer) -> None:
        backbone = build_backbone(trainer.config)
        inputs, self._devices = trainer.inputs, trainer.devices
        self.size, self._features = inputs.size, backbone.features

        def encode(variables: Any, images: jax.Array) -> Any:
            with jax.default_matmul_precision("highest"):
                return backbone.apply(variables, inputs.normalise(images / 255), train=False)

        self._encode = self._devices.jit(encode)

    def __call__(
        self, state: State, pictures: Pictures, between_blocks: Callable[[], None] = lambda: None
    ) -> Features:
        """Every host gets all features, and reads only its share of the pictures."""
        count, block = len(pictures), self._block(len(pictures))
        rows = self._devices.own_rows(block)
        own = np.flatnonzero(np.isin(np.arange(count) % block, rows))
        mine = pictures if len(own) == count else pictures.take(own)
        images = tracked(fitted(mine, self.size), len(mine), "Encoding")
        features = np.empty((count, self._features), np.float32)
        for start in range(0, count, block):
            between_blocks()
            encoded = self._encode_block(state, list(islice(images, len(rows))), len(rows))
            features[start : start + block] = encoded[: count - start]
        next(images, None)  # ends the progress bar
        return features

    def encode_fitted(self, state: State, images: Iterable[Pixels], most: int) -> Features:
        """Takes up to `most` images of the training size, and holds one block of them at a time."""
        features, done, remaining = np.empty((most, self._features), np.float32), 0, iter(images)
        block = self._block(most)
        rows = self._devices.own_rows(block)
        while part := list(islice(remaining, block)):
            own = [part[row] for row in rows if row < len(part)]
            encoded = self._encode_block(state, own, len(rows))
            features[done : done + len(part)] = encoded[: len(part)]
            done += len(part)
        return features[:done]

    def _block(self, images: int) -> int:
        """A power of two for each device, so that few shapes are ever compiled."""
        count = self._devices.count
        limit = _PIXELS_PER_CPU // self.size**2 if self._devices.are_cpus else _BLOCK_PER_DEVICE
        return count * min(_BLOCK_PER_DEVICE, 1 << min(images // count, limit).bit_length())

    def _encode_block(self, state: State, own: list[Pixels], rows: int) -> Features:
        padded = np.zeros((rows, self.size, self.size, 3), np.uint8)
        for row, image in enumerate(own):
            padded[row] = image
        return np.asarray(self._encode(state.backbone, self._devices.from_own_rows(padded)))
