"""The training loop."""

import shlex
from contextlib import closing
from functools import partial
from typing import Any

import jax
from ml_collections import ConfigDict

from mvmoco_jax.config.fields import flatten, from_fields
from mvmoco_jax.config.validation import validate, validate_size
from mvmoco_jax.core.state import State
from mvmoco_jax.core.step import Epoch
from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.data.resident import ResidentLoader
from mvmoco_jax.data.sources import absolute, load_dataset
from mvmoco_jax.errors import Interrupted
from mvmoco_jax.evaluate.scores import Evaluator, Results
from mvmoco_jax.evaluate.summary import summarise
from mvmoco_jax.runtime.checkpoints import Checkpoint, CheckpointWriter, restore, saved_steps
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.estimate import warn_if_slow
from mvmoco_jax.runtime.memory import naming_remedies, require_host_memory
from mvmoco_jax.runtime.monitor import Monitor
from mvmoco_jax.runtime.profiler import Profiler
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
    with workdir.claim(record), naming_remedies(config):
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
    step, last = int(state.step), trainer.total_steps
    steps_between_scores = config.eval.every_epochs * trainer.steps_per_epoch
    loader = ResidentLoader(
        dataset.train.images, config.batch_size, config.seed, devices.replicated
    )
    train_steps = _compile(trainer, state, loader.epoch_at(step))

    with (
        StopRequest() as stop,
        closing(CheckpointWriter(workdir, config.checkpoint, devices.count)) as checkpoints,
        closing(Profiler(workdir, config.profile)) as profiler,
        closing(Monitor(trainer, workdir, step)) as monitor,
    ):
        stopping = 0
        while step < last and not stopping:
            profiler.reach(step, state)
            count = monitor.pace.steps_after(step)
            with jax.profiler.StepTraceAnnotation("train", step_num=step + 1):
                state, history = train_steps(state, loader.epoch_at(step), trainer.step_key, count)
            monitor.observe(range(step + 1, step + count + 1), history)
            step += count
            if steps_between_scores and step % steps_between_scores == 0 and step < last:
                profiler.reach(step, state)
                monitor.add_scores(partial(evaluator.scores, state, linear=False))
            stopping = stop.signal_number
            if stopping or step == last or checkpoints.is_due(step):
                monitor.flush()
                checkpoints.save(state)
    if stop.signal_number:
        command = f"mvmoco train --resume {shlex.quote(str(workdir))}"
        raise Interrupted(f"Saved step {step}. To continue: {command}", stop.signal_number)
    return state


def _compile(trainer: Trainer, state: State, epoch: Epoch) -> Any:
    lowered = trainer.steps.lower(state, epoch, trainer.step_key, 1)
    if trainer.devices.are_cpus:
        warn_if_slow(lowered, trainer.total_steps - int(state.step))
    say("Compiling.")
    compiled = lowered.compile()
    if trainer.devices.are_cpus:
        require_host_memory(compiled)
    return compiled
