"""Where a step finds its images: in a set on the device, or in crops that the host has made."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mvmoco_jax.augment.recipes import Source, View

Shard = Callable[[jax.Array], jax.Array]
Batch = tuple[jax.Array, list[Source]]  # the ids, and a source for each view


class Epoch(NamedTuple):
    images: jax.Array  # uint8 [images, height, width, channels], the training set, padded alike
    sizes: jax.Array  # [images, 2], the height and width that each fills
    batches: jax.Array  # [steps, batch], the ids of each step's images

    def batch(self, step: jax.Array, views: Sequence[View], shard: Shard) -> Batch:
        ids = shard(self.batches[step % len(self.batches)])
        rows = (jnp.repeat(ids, view.number) for view in views)
        return ids, [Source(shard(self.images[i]), shard(self.sizes[i])) for i in rows]


class Crops(NamedTuple):
    views: Any  # uint8 [batch, crops, height, width, channels] for each
    ids: Any  # [batch]

    def batch(self, step: jax.Array, views: Sequence[View], shard: Shard) -> Batch:
        return self.ids, [Source(x.reshape(-1, *x.shape[2:]), sizes=None) for x in self.views]


Feed = Epoch | Crops
