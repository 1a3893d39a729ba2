"""Images to embeddings: the online backbone's pooled features."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mvmoco_jax.config.build import build_network
from mvmoco_jax.core.state import State
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.errors import UserError
from mvmoco_jax.runtime.trainer import Trainer

Features = NDArray[np.float32]

IMAGENET_SIZE, IMAGENET_RESIZE = 224, 256
_BLOCK_PER_DEVICE = 128


def fit(image: Images, size: int) -> Images:
    """The centre of an image whose shorter side is resized to `size`, or to 256 for 224."""
    if image.shape[:2] == (size, size):
        return image
    height, width = image.shape[:2]
    side = min(height, width) * (IMAGENET_SIZE / IMAGENET_RESIZE if size >= IMAGENET_SIZE else 1)
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    return np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR, box))


class Encoder:
    """Encodes in blocks, split over the devices, and in float32 however the run was trained."""

    def __init__(self, trainer: Trainer) -> None:
        backbone: Any = build_network(trainer.config.model, "float32").backbone
        inputs, self._devices = trainer.inputs, trainer.devices
        self._size, self._features = inputs.size, backbone.features

        def encode(variables: Any, images: jax.Array) -> Any:
            with jax.default_matmul_precision("highest"):
                return backbone.apply(variables, inputs.normalise(images / 255), train=False)

        self._encode = self._devices.jit(encode)

    def __call__(self, state: State, images: Images | Sequence[Images]) -> Features:
        variables = {
            "params": state.params["backbone"],
            "batch_stats": state.batch_stats["backbone"],
        }
        features = np.empty((len(images), self._features), np.float32)
        count = self._devices.count
        # Blocks are padded to a power of two, so that few shapes are ever compiled.
        block = count * min(_BLOCK_PER_DEVICE, 1 << (len(images) // count).bit_length())
        for start in range(0, len(images), block):
            part = images[start : start + block]
            padded = np.zeros((block, self._size, self._size, 3), np.uint8)
            padded[: len(part)] = [fit(_checked(image), self._size) for image in part]
            encoded = self._encode(variables, jax.device_put(padded, self._devices.split))
            features[start : start + block] = np.asarray(encoded)[: len(part)]
        return features


def _checked(image: Any) -> Images:
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or array.size == 0:
        raise UserError(
            "The encoder takes uint8 RGB images: an array [images, height, width, 3], or a list "
            f"of [height, width, 3]. One of these is {array.dtype} {list(array.shape)}."
        )
    return array
