"""The training step: draw the batch's views, then update."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mvmoco_jax.augment.recipes import InputFormat, Recipe, draw_view
from mvmoco_jax.core.method import Method
from mvmoco_jax.core.state import State
from mvmoco_jax.core.update import Metrics, Shard, update


class Epoch(NamedTuple):
    images: jax.Array  # uint8 [images, height, width, 3], the whole training set
    batches: jax.Array  # [steps, batch], the ids of each step's images


def draw(
    method: Method,
    recipes: Sequence[Recipe],
    inputs: InputFormat,
    key: jax.Array,
    images: jax.Array,
) -> tuple[list[jax.Array], jax.Array]:
    """All of a step's randomness: a view for each recipe, and an order for each target call."""
    order_key, *view_keys = jax.random.split(key, 1 + len(recipes))
    views = [
        draw_view(view_key, images, recipe, inputs)
        for view_key, recipe in zip(view_keys, recipes, strict=True)
    ]
    orders = jnp.tile(jnp.arange(len(images)), (method.target_calls, 1))
    if method.shuffle_keys:
        orders = jax.random.permutation(order_key, orders, axis=1, independent=True)
    return views, orders


def train_step(
    method: Method,
    recipes: Sequence[Recipe],
    inputs: InputFormat,
    shard: Shard,
    state: State,
    epoch: Epoch,
    key: jax.Array,
) -> tuple[State, Metrics]:
    """Written for the global batch, so any number of devices computes the same step."""
    ids = shard(epoch.batches[state.step % len(epoch.batches)])
    images = shard(epoch.images[ids])
    views, orders = draw(method, recipes, inputs, jax.random.fold_in(key, state.step), images)
    return update(method, state, [shard(view) for view in views], ids, orders, shard)
