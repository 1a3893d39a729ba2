"""The training loop."""

import shlex
from contextlib import closing
from functools import partial

from ml_collections import ConfigDict

from mvmoco_jax.config.fields import flatten, from_fields
from mvmoco_jax.config.validation import validate, validate_size
from mvmoco_jax.core.state import State
from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.data.resident import ResidentLoader
from mvmoco_jax.data.sources import absolute, load_dataset
from mvmoco_jax.errors import Interrupted
from mvmoco_jax.evaluate.scores import Evaluator, Results
from mvmoco_jax.evaluate.summary import summarise
from mvmoco_jax.runtime.checkpoints import Checkpoint, CheckpointWriter, restore, saved_steps
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.estimate import warn_if_slow
from mvmoco_jax.runtime.monitor import Monitor
from mvmoco_jax.runtime.progress import say
from mvmoco_jax.runtime.record import DataRecord, RunRecord
from mvmoco_jax.runtime.signals import StopRequest
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.workdir import PathLike, Workdir


def train(config: ConfigDict, workdir: PathLike) -> Results:
    """Pretrains, or continues the run that is in `workdir`, and then evaluates.

    Returns:
        The content of `results.json`.

    Raises:
        UserError: the settings, the data or the workdir are at fault, or training diverged.
    """
    return run(*prepare(config), Workdir(workdir))


def prepare(config: ConfigDict) -> tuple[RunRecord, Dataset]:
    """Checks the settings and loads the data, without writing to any workdir."""
    config = from_fields(flatten(config))
    config.data.path = absolute(config.data.path)
    validate(config, Devices().count)
    dataset = load_dataset(config.data.path, config.data.name)
    images = len(dataset.train.images)
    validate_size(config, images)
    data = DataRecord(dataset.name, images, dataset.fingerprint, *dataset.statistics())
    return RunRecord(config, data), dataset


def run(record: RunRecord, dataset: Dataset, workdir: Workdir) -> Results:
    config, devices = record.config, Devices()
    trainer = Trainer(config, record.inputs, record.data.images, devices)
    evaluator = Evaluator(trainer, dataset)
    with workdir.claim(record):
        say(
            f"{config.preset} with {config.model.backbone} on {dataset.name} "
            f"({record.data.images:,} images), {devices}, {trainer.precision}, in {workdir}"
        )
        if saved_steps(workdir):
            latest = restore(workdir, trainer.abstract_state())
            say(f"Resuming from step {latest.state.step} of {trainer.total_steps}.")
        else:
            latest = Checkpoint(trainer.initial_state(), devices.count)
        if latest.state.step < trainer.total_steps:
            state = _loop(trainer, latest.state, dataset, evaluator, workdir)
            latest = Checkpoint(state, devices.count)
        say("Evaluating.")
        results = evaluator.results(latest)
        workdir.write_results(results)
    say(summarise(results))
    return results


def _loop(
    trainer: Trainer, state: State, dataset: Dataset, evaluator: Evaluator, workdir: Workdir
) -> State:
    config, devices = trainer.config, trainer.devices
    start, last = int(state.step), trainer.total_steps
    steps_between_scores = config.eval.every_epochs * trainer.steps_per_epoch
    loader = ResidentLoader(
        dataset.train.images, config.batch_size, config.seed, devices.replicated
    )
    lowered = trainer.step.lower(state, loader.epoch_at(start), trainer.step_key)
    if devices.are_cpus:
        warn_if_slow(lowered, last - start)
    say("Compiling.")
    train_step = lowered.compile()

    with (
        StopRequest() as stop,
        closing(CheckpointWriter(workdir, config.checkpoint, devices.count)) as checkpoints,
        closing(Monitor(trainer, workdir, start)) as monitor,
    ):
        for step in range(start + 1, last + 1):
            state, metrics = train_step(state, loader.epoch_at(step - 1), trainer.step_key)
            monitor.observe(step, metrics)
            if steps_between_scores and step % steps_between_scores == 0 and step < last:
                monitor.add_scores(partial(evaluator.scores, state, linear=False))
            stopping = stop.signal_number  # read once: a signal may come between two reads
            if stopping or step == last or checkpoints.is_due(step):
                monitor.flush()
                checkpoints.save(state)
            if stopping:
                break
    if stop.signal_number:
        command = f"mvmoco train --resume {shlex.quote(str(workdir))}"
        raise Interrupted(f"Saved step {step}. To continue: {command}", stop.signal_number)
    return state
