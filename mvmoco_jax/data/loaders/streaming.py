"""A training set that streams through Grain: the host decodes and crops, the device colours."""

from collections.abc import Sequence
from time import perf_counter

import jax
import numpy as np
from jax.sharding import Sharding

from mvmoco_jax.augment.geometry import TRIES, box_from
from mvmoco_jax.augment.recipes import View
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.pixels import Pixels, resize
from mvmoco_jax.method.feeds import Crops
from mvmoco_jax.terminal import say

_STEPS_TO_JUDGE, _TOO_MUCH_WAITING = 20, 0.25


def crop_view(image: Pixels, view: View, random: np.random.Generator) -> Pixels:
    """The view's crops of the whole picture, as the device would draw them."""
    recipe, crops = view.recipe, []
    for uniform in random.random((view.number, TRIES + 1, 2)):
        box = box_from(
            uniform, image.shape[0], image.shape[1], recipe.crop_area, recipe.crop_aspect
        )
        top, left, height, width = map(int, box)
        # Resizing with a box would let pixels outside it leak in.
        crop = image[top : top + height, left : left + width]
        crops.append(resize(crop, view.shape, recipe.interpolation))
    return np.stack(crops)


class StreamingLoader:
    """Each batch depends only on the seed and its step, so a run resumes without loader state.

    A host reads only `own_rows` of each batch, those that `split` puts on its devices.
    """

    def __init__(
        self,
        images: Images,
        batch_size: int,
        seed: int,
        workers: int,
        split: Sharding,
        own_rows: Sequence[int],
        views: Sequence[View],
        steps: range,
    ) -> None:
        import grain  # slow to import

        count = len(images)
        order = grain.MapDataset.range(count).shuffle(seed).repeat()  # a new order each epoch
        per_epoch, share = count - count % batch_size, len(own_rows)

        def example(number: int) -> Crops:
            position = number // share * batch_size + own_rows[number % share]
            epoch, place = divmod(position, per_epoch)
            index, random = order[epoch * count + place], np.random.default_rng([seed, position])
            image = images[index]
            return Crops([crop_view(image, view, random) for view in views], np.int32(index))

        numbers = grain.MapDataset.range(steps.start * share, steps.stop * share)
        threads = grain.ReadOptions(workers, prefetch_buffer_size=share)
        batches = numbers.map(example).to_iter_dataset(threads).batch(share)
        ahead = grain.experimental.ThreadPrefetchIterDataset(batches, prefetch_buffer_size=2)
        self._batches = iter(ahead)
        self._split, self._workers, self._step = split, workers, steps.start - 1
        self._waits: list[tuple[float, float]] | None = []  # when each began, and its length

    def feed(self, step: int) -> Crops:
        """The batch for a state with `step` updates behind it. Steps must come in order."""
        if step != self._step:
            began = perf_counter()
            self._step, self._batch = step, next(self._batches)
            self._note_wait(began)
        batch: Crops = jax.make_array_from_process_local_data(self._split, self._batch)
        return batch

    def steps_in_feed(self, step: int) -> int:
        return 1

    def close(self) -> None:
        self._batches.close()

    def _note_wait(self, began: float) -> None:
        if self._waits is None:
            return
        now = perf_counter()
        self._waits.append((began, now - began))
        if len(self._waits) > _STEPS_TO_JUDGE:
            _, *waits = self._waits  # the first has nothing read ahead
            share = sum(length for _, length in waits) / (now - waits[0][0])
            self._waits = [] if share < _TOO_MUCH_WAITING else None
            if self._waits is None:
                say(
                    f"The loader is the limit: {share:.0%} of the time goes to waiting for its "
                    f"{self._workers} workers. Use more cores, a faster disk, or a lower "
                    "data.stored_size."
                )
