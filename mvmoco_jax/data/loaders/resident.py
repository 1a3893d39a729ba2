"""A training set that lives on every device, so that the host has no part in a step."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax.sharding import Sharding

from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.data.threads import in_threads
from mvmoco_jax.method.feeds import Epoch, KeptViews
from mvmoco_jax.method.randomness import Stream, stream_key
from mvmoco_jax.terminal import tracked

MOST_BYTES = 2 * 2**30  # of the set, which any accelerator can spare
_MOST_PIXELS_FOR_EACH_OF_A_VIEW = 16  # beyond it, cropping on the device costs too much


def fits(images: Images, image_size: int) -> bool:
    if images.sizes is None:
        return False
    pixels = int(images.sizes.max(axis=0).prod(dtype=np.int64))
    cheap = pixels <= _MOST_PIXELS_FOR_EACH_OF_A_VIEW * image_size**2
    return cheap and images.channels * pixels * len(images) <= MOST_BYTES


def _padded(images: Images, workers: int) -> tuple[Pixels, np.ndarray]:
    """Each image in the top left corner of an array that would hold any, and their sizes."""
    assert images.sizes is not None
    if images.array is not None:
        return images.array, images.sizes
    padded = np.zeros((len(images), *images.sizes.max(axis=0), images.channels), np.uint8)
    sizes = images.sizes.copy()
    read = in_threads(images.__getitem__, range(len(images)), workers)
    for i, image in enumerate(tracked(read, len(images), "Loading")):
        sizes[i] = height, width = image.shape[:2]
        padded[i, :height, :width] = image
    return padded, sizes


class EpochLoader:
    """Gives each epoch's order to `feed`, which joins it to a set that is on the devices."""

    def __init__(
        self,
        feed: Callable[[jax.Array], Epoch | KeptViews],
        count: int,
        batch_size: int,
        seed: int,
        replicated: Sharding,
    ) -> None:
        key = stream_key(seed, Stream.EPOCH_ORDER)
        self._steps = count // batch_size

        def batches(epoch: int) -> jax.Array:
            order = jax.random.permutation(jax.random.fold_in(key, epoch), count)
            return order[: self._steps * batch_size].reshape(self._steps, batch_size)

        self._batches = jax.jit(batches, out_shardings=replicated)
        self._number = 0
        self._epoch = feed(self._batches(0))

    def feed(self, step: int) -> Epoch | KeptViews:
        """The epoch that a state with `step` updates behind it is in.

        Each has a fresh order, and leaves out the images that do not fill a last batch.
        """
        if step // self._steps != self._number:
            self._number = step // self._steps
            self._epoch = self._epoch._replace(batches=self._batches(self._number))
        return self._epoch

    def steps_in_feed(self, step: int) -> int:
        return self._steps - step % self._steps

    def close(self) -> None:
        """Leaves the device's memory to the evaluation."""
        del self._epoch


def resident_loader(
    images: Images, batch_size: int, seed: int, workers: int, replicated: Sharding
) -> EpochLoader:
    # Unlike `device_put`, this does not send the set between hosts to compare it.
    pixels, sizes = jax.make_array_from_process_local_data(replicated, _padded(images, workers))
    return EpochLoader(partial(Epoch, pixels, sizes), len(images), batch_size, seed, replicated)
