"""Uses a run from its workdir."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from mvmoco_jax.data.dataset import Dataset, Pixels, Reading, usable_cores
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.encoder import Encoder, Features, fit
from mvmoco_jax.runtime.checkpoints import restore
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.record import RunRecord
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.workdir import PathLike, Workdir


class StoredRun:
    """A checkpoint, ready to encode. It changes nothing, so a live run is undisturbed."""

    def __init__(self, workdir: PathLike, step: int | None = None) -> None:
        self.workdir = Workdir(workdir)
        self.record = record = self.workdir.record()
        self.trainer = Trainer(record.config, record.inputs, record.data.images, Devices())
        self.checkpoint = restore(self.workdir, self.trainer.abstract_state(), step)
        self.state, self.encoder = self.checkpoint.state, Encoder(self.trainer)
        self.reading = _reading(record)


def _reading(record: RunRecord) -> Reading:
    data = record.config.data
    return Reading(data.stored_size, data.labels, usable_cores(), record.data.value_range)


def own_dataset(workdir: Workdir) -> Dataset:
    """The images that the run trained on."""
    record = workdir.record()
    data = record.config.data
    dataset = load_dataset(data.path, data.name, _reading(record))
    if dataset.fingerprint != record.data.fingerprint:
        raise UserError(
            f"The data at {data.path or data.name} has changed since {workdir} trained on it. "
            "To score on it all the same, name it with eval's --data."
        )
    return dataset.for_validation(data.holdout)


def load_encoder(
    workdir: PathLike, step: int | None = None
) -> Callable[[Pixels | Sequence[Pixels]], Features]:
    """A function from uint8 RGB images to float32 embeddings `[images, features]`.

    It takes an array `[images, height, width, 3]`, or a list of images of any sizes. Those that
    do not have the training size are resized and cropped to it. The training data is not needed.

    Args:
        workdir: the run's directory.
        step: the checkpoint to use, by default the newest.
    """
    run = StoredRun(workdir, step)

    def encode(images: Pixels | Sequence[Pixels]) -> Features:
        fitted = (fit(_checked(image), run.encoder.size) for image in images)
        return run.encoder.encode_fitted(run.state, fitted, len(images))

    return encode


def _checked(image: Any) -> Image.Image:
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or array.size == 0:
        raise UserError(
            "The encoder takes uint8 RGB images: an array [images, height, width, 3], or a list "
            f"of [height, width, 3]. One of these is {array.dtype} {list(array.shape)}."
        )
    return Image.fromarray(array)
