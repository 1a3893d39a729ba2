"""Where a step finds its images: in a set on the device, in the host's crops, or in kept views."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from mvmoco_jax.augment.recipes import Source, View

Batch = tuple[jax.Array, list[Source]]  # the ids, and a source for each view


class Shard(Protocol):
    """Splits a batch over the devices, or gives each of them the `whole` of it."""

    def __call__(self, batch: jax.Array, whole: bool = False) -> jax.Array: ...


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


class KeptViews(NamedTuple):
    activations: jax.Array  # [images, views, ...], the frozen blocks' output, packed
    batches: jax.Array  # as in `Epoch`

    @staticmethod
    def pack(activations: jax.Array) -> jax.Array:
        """The bits of bfloat16. To index that type itself, a CPU would widen the whole set."""
        return jax.lax.bitcast_convert_type(activations.astype(jnp.bfloat16), jnp.uint16)

    def draw(
        self, step: jax.Array, key: jax.Array, views: int, shard: Shard
    ) -> tuple[jax.Array, list[jax.Array]]:
        """The ids, and so many different views of each image."""
        ids = shard(self.batches[step % len(self.batches)])
        chosen = jax.random.uniform(key, (self.activations.shape[1], len(ids))).argsort(axis=0)
        packed = (shard(self.activations[ids, numbers]) for numbers in chosen[:views])
        return ids, [jax.lax.bitcast_convert_type(bits, jnp.bfloat16) for bits in packed]


Feed = Epoch | Crops | KeptViews
