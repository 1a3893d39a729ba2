"""The random resized crop, and the flips."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

TRIES = 10


class Box(NamedTuple):
    top: jax.Array
    left: jax.Array
    height: jax.Array
    width: jax.Array


def random_box(
    key: jax.Array, height: Any, width: Any, area: tuple[float, float], aspect: tuple[float, float]
) -> Box:
    return box_from(jax.random.uniform(key, (TRIES + 1, 2)), height, width, area, aspect)


def box_from(
    uniform: Any, height: Any, width: Any, area: tuple[float, float], aspect: tuple[float, float]
) -> Box:
    """The first of ten boxes, uniform in area and log-uniform in aspect, that fits the image.

    If none fits: the largest central box of an allowed aspect. `uniform` is `[TRIES + 1, 2]`, a
    JAX array on the device or a NumPy array on the host, so that both crop alike.
    """
    xp = uniform.__array_namespace__()
    tries, place = uniform[:TRIES], uniform[TRIES]
    pixels = height * width * (area[0] + tries[:, 0] * (area[1] - area[0]))
    ratio = aspect[0] * xp.exp(tries[:, 1] * math.log(aspect[1] / aspect[0]))
    sides = xp.round(xp.sqrt(xp.stack([pixels / ratio, pixels * ratio], axis=1)))

    whole = xp.asarray([height, width])
    fits = ((sides > 0) & (sides <= whole)).all(axis=1)
    central = xp.clip(xp.round(xp.asarray([width / aspect[0], height * aspect[1]])), 1, whole)
    size = xp.where(fits.any(), sides[fits.argmax()], central)
    corner = xp.where(fits.any(), xp.floor(place * (whole - size + 1)), (whole - size) // 2)
    return Box(corner[0], corner[1], size[0], size[1])


def _triangle(distance: jax.Array) -> jax.Array:
    return jnp.maximum(1 - distance, 0)


def _cubic(distance: jax.Array) -> jax.Array:
    """Keys' kernel with a = -0.5, as in Pillow and in torchvision's antialiased resize."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return jnp.where(distance < 1, near, jnp.where(distance < 2, far, 0))


INTERPOLATIONS = {"bilinear": _triangle, "bicubic": _cubic}


def _resampling(
    start: jax.Array, length: jax.Array, source: int, size: int, interpolation: str
) -> jax.Array:
    """The `[size, source]` matrix that stretches `length` pixels from `start` over `size`."""
    stride = length / size
    centres = start + (jnp.arange(size) + 0.5) * stride
    pixels = jnp.arange(source) + 0.5
    # Widening the kernel when shrinking is the antialiasing.
    distance = jnp.abs(centres[:, None] - pixels) / jnp.maximum(stride, 1)
    inside = (pixels > start) & (pixels < start + length)
    weights = INTERPOLATIONS[interpolation](distance) * inside
    return weights / weights.sum(axis=1, keepdims=True)


def resized_crop(
    image: jax.Array, box: Box, shape: tuple[int, int], interpolation: str
) -> jax.Array:
    """Crops and resizes by two matrix products, whose shapes do not depend on the box."""
    rows = _resampling(box.top, box.height, image.shape[1], shape[0], interpolation)
    columns = _resampling(box.left, box.width, image.shape[2], shape[1], interpolation)
    resized = jnp.einsum("yh,chw,xw->cyx", rows, image, columns, precision="highest")
    return jnp.clip(resized, 0, 1)


def flip(image: jax.Array) -> jax.Array:
    return image[:, :, ::-1]


def flip_vertical(image: jax.Array) -> jax.Array:
    return image[:, ::-1]


def transpose(image: jax.Array) -> jax.Array:
    return image.swapaxes(1, 2)
