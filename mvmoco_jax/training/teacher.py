"""The teacher's one pass over the training images."""

from collections.abc import Iterator

import numpy as np

from mvmoco_jax.data.dataset import Images
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import UserError
from mvmoco_jax.inference.encoder import Encoder, Features
from mvmoco_jax.interop.sources import load_model
from mvmoco_jax.method.state import Frozen
from mvmoco_jax.method.teacher import TEACHER
from mvmoco_jax.terminal import say
from mvmoco_jax.training.trainer import Trainer
from mvmoco_jax.workdir.frozen import read_frozen, write_frozen
from mvmoco_jax.workdir.workdir import TEACHER_KEYS, Workdir

_PART = 16_384  # images whose full features are in memory at once


def teacher_keys(trainer: Trainer, workdir: Workdir, images: Images) -> Frozen:
    """The workdir keeps them, so a run needs its teacher only once."""
    keys = read_frozen(workdir, TEACHER_KEYS)
    if not all(hosts.gather(keys is not None)):
        keys = {TEACHER: _compute(trainer, images)}
        write_frozen(workdir, keys, TEACHER_KEYS)
    placed: Frozen = trainer.devices.replicate(keys)
    return placed


def _compute(trainer: Trainer, images: Images) -> np.ndarray:
    settings, devices = trainer.settings, trainer.devices
    say(f"Encoding the images with the teacher, {settings.method.teacher}.")
    with hosts.shared_errors():
        backbone, variables, inputs, _ = load_model(settings.method.teacher)
    inputs = inputs._replace(size=settings.method.teacher_size)
    encode = Encoder(backbone, variables, inputs, devices).with_precision(settings.precision)
    # Each part is spread over the whole set, so that the first can stand for all.
    count = -(-len(images) // _PART)
    parts = (encode(images.take(slice(i, None, count))) for i in range(count))
    keys = np.empty((len(images), settings.method.teacher_features), np.float16)
    for i, part in enumerate(principal_components(parts, keys.shape[1])):
        keys[i::count] = part
    if not np.isfinite(keys).all():
        raise UserError(f"{settings.method.teacher} cannot teach: its features are not finite.")
    return keys


def principal_components(parts: Iterator[Features], count: int) -> Iterator[Features]:
    """Unit rows, about the first part's mean and along its `count` main axes.

    Without centring, what all images share would make every pair of keys look alike.
    """
    for number, part in enumerate(parts):
        if number == 0:
            mean = part.mean(axis=0)
            centred = np.nan_to_num(part - mean).astype(np.float64)
            axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -count:].astype(np.float32)
        rows = (part - mean) @ axes
        yield rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
