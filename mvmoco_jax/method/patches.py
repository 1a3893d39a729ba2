"""Dividing images or feature maps into patches, and putting patches together again.

An image's patches stay next to each other in the batch, so they share its device and its
batch-norm group.
"""

from itertools import combinations

import chex
import jax
import jax.numpy as jnp
import numpy as np


def divide(maps: jax.Array, rows: int, columns: int) -> jax.Array:
    """`[images, height, width, channels]` to each image's patches, in reading order."""
    count, height, width, channels = maps.shape
    chex.assert_is_divisible(height, rows)
    chex.assert_is_divisible(width, columns)
    patch = (height // rows, width // columns)
    cells = maps.reshape(count, rows, patch[0], columns, patch[1], channels)
    return cells.swapaxes(2, 3).reshape(-1, *patch, channels)


def stitch(patches: jax.Array, rows: int, columns: int) -> jax.Array:
    """Undoes `divide`."""
    _, height, width, channels = patches.shape
    cells = patches.reshape(-1, rows, columns, height, width, channels)
    return cells.swapaxes(2, 3).reshape(-1, rows * height, columns * width, channels)


def combine(features: jax.Array, subset: int) -> jax.Array:
    """`[images, patches, dimensions]` to the mean of every `subset` of an image's patches."""
    chex.assert_rank(features, 3)
    patches = features.shape[1]
    members = np.array(list(combinations(range(patches), subset)))
    weights = np.zeros((len(members), patches), np.float32)
    np.put_along_axis(weights, members, 1 / subset, axis=1)
    return jnp.einsum("sp,ipd->isd", weights, features, precision="highest")


def pool_patches(maps: jax.Array, grid: int) -> jax.Array:
    """The mean over each patch, `[images, grid², channels]`.

    An entry on a border counts for both sides, since a 7 x 7 map has no halves.
    """
    count, side, _, channels = maps.shape
    shares = np.repeat(np.eye(side, dtype=np.float32), grid, axis=0).reshape(grid, side, side)
    weights = shares.mean(axis=1)
    pooled = jnp.einsum("ry,cx,iyxd->ircd", weights, weights, maps, precision="highest")
    return pooled.reshape(count, grid**2, channels)
