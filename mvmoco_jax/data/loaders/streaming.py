"""A training set that streams through Grain: the host decodes and crops, the device colours."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from time import perf_counter

import jax
import numpy as np
from jax.sharding import Sharding

from mvmoco_jax.augment.geometry import TRIES, box_from
from mvmoco_jax.augment.recipes import View
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.loaders.workers import process_count, read_ahead
from mvmoco_jax.data.pixels import Pixels, resize
from mvmoco_jax.method.feeds import Crops
from mvmoco_jax.terminal import say

_STEPS_TO_JUDGE, _TOO_MUCH_WAITING = 20, 0.25
_PART = 8  # rows of a batch that a worker reads in one go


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
        per_epoch = count - count % batch_size
        parts = [own_rows[start : start + _PART] for start in range(0, len(own_rows), _PART)]

        def example(position: int) -> Crops:
            epoch, place = divmod(position, per_epoch)
            index, random = order[epoch * count + place], np.random.default_rng([seed, position])
            image = images[index]
            return Crops([crop_view(image, view, random) for view in views], np.int32(index))

        def read(number: int) -> tuple[Crops, dict[str, str]]:
            step, part = divmod(number, len(parts))
            examples = (example(step * batch_size + row) for row in parts[part])
            # Another process has its own copy of what has failed.
            return jax.tree.map(lambda *rows: np.stack(rows), *examples), dict(images.failed)

        processes, pixels = 0, sum(view.number * math.prod(view.shape) for view in views)
        if images.is_portable:
            processes = process_count(workers, _PART * pixels * images.channels, 2 * len(parts))
        numbers = range(steps.start * len(parts), steps.stop * len(parts))
        self._parts = read_ahead(read, numbers, workers, processes)

        def next_batch() -> Crops:
            crops, failures = zip(*islice(self._parts, len(parts)), strict=True)
            for failed in failures:
                images.failed.update(failed)
            batch: Crops = jax.tree.map(lambda *rows: np.concatenate(rows), *crops)
            return batch

        self._background = ThreadPoolExecutor(1)
        self._batches = (self._background.submit(next_batch) for _ in steps)
        self._next = next(self._batches, None)
        self._split, self._workers, self._step = split, workers, steps.start - 1
        self._waits: list[tuple[float, float]] | None = []  # when each began, and its length

    def feed(self, step: int) -> Crops:
        """The batch for a state with `step` updates behind it. Steps must come in order."""
        if step != self._step:
            assert self._next
            began = perf_counter()
            self._step, self._batch = step, self._next.result()
            self._next = next(self._batches, None)
            self._note_wait(began)
        batch: Crops = jax.make_array_from_process_local_data(self._split, self._batch)
        return batch

    def steps_in_feed(self, step: int) -> int:
        return 1

    def close(self) -> None:
        self._background.shutdown()
        self._parts.close()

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
