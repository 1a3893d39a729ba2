"""A training set that lives on every device, so that the host has no part in a step."""

import jax
from jax.sharding import Sharding

from mvmoco_jax.core.randomness import Stream, stream_key
from mvmoco_jax.core.step import Epoch
from mvmoco_jax.data.dataset import Images


class ResidentLoader:
    def __init__(self, images: Images, batch_size: int, seed: int, replicated: Sharding) -> None:
        count, key = len(images), stream_key(seed, Stream.EPOCH_ORDER)
        self._steps = count // batch_size

        def batches(epoch: int) -> jax.Array:
            order = jax.random.permutation(jax.random.fold_in(key, epoch), count)
            return order[: self._steps * batch_size].reshape(self._steps, batch_size)

        self._batches = jax.jit(batches, out_shardings=replicated)
        self._number = 0
        self._epoch = Epoch(jax.device_put(images, replicated), self._batches(0))

    def epoch_at(self, step: int) -> Epoch:
        """The epoch that a state with `step` updates behind it is in.

        Each has a fresh order, and leaves out the images that do not fill a last batch.
        """
        if step // self._steps != self._number:
            self._number = step // self._steps
            self._epoch = self._epoch._replace(batches=self._batches(self._number))
        return self._epoch
