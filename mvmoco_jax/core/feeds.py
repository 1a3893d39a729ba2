"""Where a step finds its images: in a set on the device, or in crops that the host has made."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from mvmoco_jax.augment.recipes import Source

Shard = Callable[[jax.Array], jax.Array]


class Epoch(NamedTuple):
    images: jax.Array  # uint8 [images, height, width, 3], the whole training set, padded alike
    sizes: jax.Array  # [images, 2], the height and width that each fills
    batches: jax.Array  # [steps, batch], the ids of each step's images

    def batch(self, step: jax.Array, views: int, shard: Shard) -> tuple[jax.Array, list[Source]]:
        ids = shard(self.batches[step % len(self.batches)])
        return ids, [Source(shard(self.images[ids]), shard(self.sizes[ids]))] * views


class Crops(NamedTuple):
    views: Any  # uint8 [batch, views, size, size, 3]
    ids: Any  # [batch]

    def batch(self, step: jax.Array, views: int, shard: Shard) -> tuple[jax.Array, list[Source]]:
        return self.ids, [Source(self.views[:, i], sizes=None) for i in range(views)]


Feed = Epoch | Crops
