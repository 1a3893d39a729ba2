"""A training set that lives on every device, so that the host has no part in a step."""

import jax
import numpy as np
from jax.sharding import Sharding

from mvmoco_jax.core.feeds import Epoch
from mvmoco_jax.core.randomness import Stream, stream_key
from mvmoco_jax.core.step import MOST_STEPS
from mvmoco_jax.data.dataset import Pictures, Pixels, in_threads
from mvmoco_jax.terminal import tracked

MOST_BYTES = 2 * 2**30  # of the set, which any accelerator can spare
_MOST_PIXELS_FOR_EACH_OF_A_VIEW = 16  # beyond it, cropping on the device costs too much


def fits(pictures: Pictures, image_size: int) -> bool:
    if pictures.sizes is None:
        return False
    pixels = int(pictures.sizes.max(axis=0).prod(dtype=np.int64))
    cheap = pixels <= _MOST_PIXELS_FOR_EACH_OF_A_VIEW * image_size**2
    return cheap and 3 * pixels * len(pictures) <= MOST_BYTES


def _padded(pictures: Pictures, workers: int) -> tuple[Pixels, np.ndarray]:
    """Each image in the top left corner of an array that would hold any, and their sizes."""
    assert pictures.sizes is not None
    if pictures.array is not None:
        return pictures.array, pictures.sizes
    images = np.zeros((len(pictures), *pictures.sizes.max(axis=0), 3), np.uint8)
    sizes = pictures.sizes.copy()
    read = in_threads(pictures.__getitem__, range(len(pictures)), workers)
    for i, image in enumerate(tracked(read, len(pictures), "Loading")):
        sizes[i] = image.height, image.width
        images[i, : image.height, : image.width] = image
    return images, sizes


class ResidentLoader:
    steps_at_once = MOST_STEPS

    def __init__(
        self, pictures: Pictures, batch_size: int, seed: int, workers: int, replicated: Sharding
    ) -> None:
        count, key = len(pictures), stream_key(seed, Stream.EPOCH_ORDER)
        self._steps = count // batch_size

        def batches(epoch: int) -> jax.Array:
            order = jax.random.permutation(jax.random.fold_in(key, epoch), count)
            return order[: self._steps * batch_size].reshape(self._steps, batch_size)

        self._batches = jax.jit(batches, out_shardings=replicated)
        self._number = 0
        # Unlike `device_put`, this does not send the set between hosts to compare it.
        images, sizes = jax.make_array_from_process_local_data(
            replicated, _padded(pictures, workers)
        )
        self._epoch = Epoch(images, sizes, self._batches(0))

    def feed(self, step: int) -> Epoch:
        """The epoch that a state with `step` updates behind it is in.

        Each has a fresh order, and leaves out the images that do not fill a last batch.
        """
        if step // self._steps != self._number:
            self._number = step // self._steps
            self._epoch = self._epoch._replace(batches=self._batches(self._number))
        return self._epoch

    def close(self) -> None:
        """Leaves the device's memory to the evaluation."""
        del self._epoch
