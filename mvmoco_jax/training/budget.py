"""How many epochs fit into `minutes`."""

import time
from contextlib import closing

import jax
import numpy as np

from mvmoco_jax.config.schema import MAX_EPOCHS, MAX_STEPS
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.method.teacher import TEACHER
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.terminal import duration, say
from mvmoco_jax.training.memory import require_room
from mvmoco_jax.training.prepare import Prepared
from mvmoco_jax.training.pretrain import Pretrainer

_BATCHES, _KEPT_BATCHES = 16, 2  # in the sample that is timed
_MOST_SECONDS, _SHARE = 10, 0.05  # that timing takes, and of the budget
_MOST_STEPS = 10_000


def epochs_in_time(prepared: Prepared) -> int:
    minutes, per_epoch = prepared.record.settings.minutes, prepared.record.length.steps_per_epoch
    say("Timing some steps.")
    epoch = per_epoch * seconds_per_step(prepared, min(_MOST_SECONDS, _SHARE * 60 * minutes))
    epochs = min(max(round(60 * minutes / epoch), 1), MAX_EPOCHS, MAX_STEPS // per_epoch)
    say(f"Chose epochs={epochs}, which will take about {duration(epochs * epoch)}.")
    return epochs


def seconds_per_step(prepared: Prepared, seconds: float) -> float:
    """Trains on a few batches for about so long, with weights that are then dropped."""
    record, dataset, weights, _ = prepared
    settings, batch = record.settings, record.settings.batch_size
    batches = _KEPT_BATCHES if settings.data.kept_views else _BATCHES
    images = dataset.train.sample(batches * batch).images
    length, devices = RunLength.of(_MOST_STEPS, len(images), batch), Devices.for_batch(batch)
    trainer = Pretrainer(settings, record.inputs, length, devices)
    start = weights.variables(record.backbone) if weights else None
    require_room(trainer, trainer.abstract(start))
    state, frozen = trainer.initial(start)
    if settings.method.teacher:
        keys = np.ones((len(images), settings.method.teacher_features), np.float16)
        frozen = frozen | devices.replicate({TEACHER: keys})
    step, count, elapsed = 0, 1, 0.0
    with closing(trainer.loader(images, state.backbone(frozen), range(_MOST_STEPS))) as loader:
        while step < 2 or (elapsed < seconds and step < _MOST_STEPS - _BATCHES):
            began, count = time.perf_counter(), min(max(step, 1), loader.steps_in_feed(step))
            state, _ = trainer.steps(state, frozen, loader.feed(step), trainer.step_key, count)
            jax.block_until_ready(state)
            # The first step compiles. All hosts must take as many, so one's clock counts.
            elapsed += hosts.gather(time.perf_counter() - began)[0] if step else 0
            step += count
    return elapsed / (step - 1)
