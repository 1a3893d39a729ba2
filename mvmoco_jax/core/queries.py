"""Fast-MoCo's queries: divide a view into patches, encode them, combine their features."""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np

from mvmoco_jax.core.losses import normalise
from mvmoco_jax.models.network import Network


def divide(images: jax.Array, grid: int) -> jax.Array:
    """`[images, height, width, channels]` to `[images * grid², height / grid, width / grid, ...]`.

    An image's patches stay together, so they share its device and its batch-norm group.
    """
    count, height, width, channels = images.shape
    patch = (height // grid, width // grid)
    cells = images.reshape(count, grid, patch[0], grid, patch[1], channels)
    return cells.swapaxes(2, 3).reshape(-1, *patch, channels)


def combine(features: jax.Array, subset: int) -> jax.Array:
    """`[images, patches, dimensions]` to the mean of every `subset` of an image's patches."""
    patches = features.shape[1]
    members = np.array(list(combinations(range(patches), subset)))
    weights = np.zeros((len(members), patches), np.float32)
    np.put_along_axis(weights, members, 1 / subset, axis=1)
    return jnp.einsum("sp,ipd->isd", weights, features, precision="highest")


def combined_patches(network: Network, view: jax.Array, grid: int, subset: int) -> jax.Array:
    """Unit queries `[images, C(grid², subset), dimensions]`, given a network bound to weights."""
    features = network.encode(divide(view, grid))
    combined = combine(features.reshape(len(view), grid**2, -1), subset)
    queries = network.predict(combined.reshape(-1, combined.shape[-1]))
    return normalise(queries).reshape(*combined.shape[:2], -1)
