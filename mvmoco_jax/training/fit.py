"""Brings a training to its last step, from wherever its workdir has it."""

from contextlib import closing
from typing import NamedTuple

from mvmoco_jax.data.dataset import Images
from mvmoco_jax.distributed import hosts
from mvmoco_jax.method.state import Frozen, State
from mvmoco_jax.models.backbone import Variables
from mvmoco_jax.monitoring.monitor import Callback
from mvmoco_jax.terminal import say
from mvmoco_jax.training.loop import Score, loop
from mvmoco_jax.training.memory import require_room
from mvmoco_jax.training.trainer import Trainer
from mvmoco_jax.workdir.checkpoints import resume
from mvmoco_jax.workdir.frozen import read_frozen, write_frozen
from mvmoco_jax.workdir.workdir import Workdir


class Trained(NamedTuple):
    state: State
    frozen: Frozen
    devices: int  # how many trained it


def fit(
    trainer: Trainer,
    workdir: Workdir,
    images: Images,
    start: Variables | None,
    way_to_resume: str,
    score: Score | None = None,
    callback: Callback | None = None,
) -> Trained:
    """Resumes or begins, and trains what is left.

    Args:
        trainer: the step and its length.
        workdir: where it saves and logs. The caller holds its lock.
        images: those to train on.
        start: the backbone to begin with, or None for a random one.
        way_to_resume: what to tell a user who stops it.
        score: called every `eval.every_epochs`.
        callback: called with each line of the log.
    """
    abstract, last = trainer.abstract(start), trainer.length.total_steps
    require_room(trainer, abstract)
    state, devices = resume(workdir, abstract[0]) or (trainer.initial(start)[0], 0)
    frozen = frozen_weights(trainer, workdir, start, put_back=True)
    if step := int(state.step):
        say(f"Resuming from step {step} of {last}.")
    if step == last:
        return Trained(state, frozen, devices)
    in_step = frozen | trainer.further_frozen(workdir, images)
    with closing(trainer.loader(images, state.backbone(frozen), range(step, last))) as loader:
        state = loop(trainer, state, in_step, loader, workdir, way_to_resume, score, callback)
    return Trained(state, frozen, trainer.devices.count)


def frozen_weights(
    trainer: Trainer, workdir: Workdir, start: Variables | None, put_back: bool = False
) -> Frozen:
    """The workdir's, on the devices. If it has none, they follow from the seed and the start."""
    if not trainer.abstract(start)[1]:
        return {}
    stored = read_frozen(workdir)
    if all(hosts.gather(stored is not None)):
        placed: Frozen = trainer.devices.replicate(stored)
        return placed
    _, frozen = trainer.initial(start)
    if put_back:
        write_frozen(workdir, frozen)
    return frozen
