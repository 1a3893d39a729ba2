"""The training loop."""

from collections import ChainMap
from contextlib import closing
from functools import partial
from typing import Any

import jax
from ml_collections import ConfigDict

from mvmoco_jax.config.fields import flatten
from mvmoco_jax.core.feeds import Feed
from mvmoco_jax.core.state import State
from mvmoco_jax.data.dataset import Dataset, Pictures, usable_cores
from mvmoco_jax.data.resident import ResidentLoader
from mvmoco_jax.data.streaming import StreamingLoader
from mvmoco_jax.errors import Interrupted
from mvmoco_jax.evaluate.scores import Evaluator, Results
from mvmoco_jax.evaluate.summary import summarise
from mvmoco_jax.prepare import Prepared, prepare
from mvmoco_jax.runtime import hosts
from mvmoco_jax.runtime.checkpoints import Checkpoint, CheckpointWriter, resume
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.estimate import warn_if_slow
from mvmoco_jax.runtime.memory import naming_remedies, require_host_memory
from mvmoco_jax.runtime.monitor import Monitor
from mvmoco_jax.runtime.profiler import Profiler
from mvmoco_jax.runtime.record import RunRecord
from mvmoco_jax.runtime.signals import StopRequest
from mvmoco_jax.runtime.trainer import Trainer
from mvmoco_jax.runtime.wishes import Ballot, Wishes
from mvmoco_jax.runtime.workdir import START, PathLike, Workdir
from mvmoco_jax.terminal import describe_skipped, say
from mvmoco_jax.weights.files import to_safetensors
from mvmoco_jax.weights.sources import starting_weights

Loader = ResidentLoader | StreamingLoader


def train(config: ConfigDict, workdir: PathLike) -> Results:
    """Pretrains, or continues the run that is in `workdir`, and then evaluates.

    Returns:
        The content of `results.json`.

    Raises:
        UserError: the settings, the data or the workdir are at fault, or training diverged.
    """
    return run(prepare(config, Workdir(workdir)), Workdir(workdir))


@hosts.one_voice()
def run(prepared: Prepared, workdir: Workdir) -> Results:
    (record, dataset, start), devices = prepared, Devices()
    with workdir.claim(record) as record, naming_remedies(record.config):
        trainer = Trainer(record.config, record.inputs, record.data.images, devices)
        evaluator, failed = Evaluator(trainer, dataset), dataset.train.images.failed
        _introduce(record, dataset, trainer, workdir)
        workdir.note_skipped(dataset.skipped)
        if start and START not in workdir.storage.names():
            workdir.write(START, to_safetensors(start))
        if latest := resume(workdir, trainer.abstract_state()):
            say(f"Resuming from step {latest.state.step} of {trainer.total_steps}.")
        else:
            latest = Checkpoint(trainer.initial_state(start), devices.count)
        try:
            if latest.state.step < trainer.total_steps:
                with closing(_loader(trainer, dataset.train.images, latest.state)) as loader:
                    state = _loop(trainer, latest.state, loader, evaluator, workdir)
                latest = Checkpoint(state, devices.count)
            say("Evaluating.")
            results = evaluator.results(latest, starting_weights(workdir))
            failed.update(ChainMap(*hosts.gather(failed)))
        finally:
            if failed:
                say(describe_skipped(dict(failed)))
                workdir.note_skipped(dict(failed))
        with hosts.together():
            workdir.write_results(results)
    say(summarise(results))
    return results


def _loop(
    trainer: Trainer, state: State, loader: Loader, evaluator: Evaluator, workdir: Workdir
) -> State:
    config, devices = trainer.config, trainer.devices
    step, last = int(state.step), trainer.total_steps
    steps_between_scores = config.eval.every_epochs * trainer.steps_per_epoch
    with hosts.together():
        train_steps = _compile(trainer, state, loader.feed(step))

    with (
        StopRequest() as stop,
        closing(CheckpointWriter(workdir, config.checkpoint, devices.count)) as checkpoints,
        closing(Profiler(workdir, config.profile)) as profiler,
        closing(Monitor(trainer, workdir, step)) as monitor,
    ):
        pace, agreed = monitor.pace, Wishes()
        ballot = Ballot(
            devices,
            lambda: Wishes(stop.signal_number, checkpoints.is_overdue(), pace.seconds_per_step),
        )
        while step < last and not agreed.signal_number:
            profiler.reach(step, state)
            count = min(pace.steps_after(step, agreed.seconds_per_step), loader.steps_at_once)
            outcome = ballot.cast()
            with jax.profiler.StepTraceAnnotation("train", step_num=step + 1):
                state, history = train_steps(state, loader.feed(step), trainer.step_key, count)
            monitor.observe(range(step + 1, step + count + 1), history)
            step += count
            if steps_between_scores and step % steps_between_scores == 0 and step < last:
                profiler.reach(step, state)
                monitor.add_scores(partial(_scores_unless_stopped, evaluator, state, ballot))
            agreed = outcome()
            checkpoints.check()
            if agreed.signal_number or agreed.save or step == last or checkpoints.is_due(step):
                monitor.flush()
                checkpoints.save(state)
        with hosts.together():
            checkpoints.wait()
    if signal_number := max(hosts.gather(stop.signal_number)):
        raise Interrupted(
            f"Saved step {step}. To continue: {workdir.resume_command}", signal_number
        )
    return state


def _scores_unless_stopped(evaluator: Evaluator, state: State, ballot: Ballot) -> dict[str, float]:
    """Scoring a large set takes longer than a preempted machine has left."""

    def check() -> None:
        if signal_number := ballot.cast()().signal_number:
            raise Interrupted("", signal_number)

    try:
        return evaluator.scores(state, linear=False, between_blocks=check)
    except Interrupted:
        return {}


def _introduce(record: RunRecord, dataset: Dataset, trainer: Trainer, workdir: Workdir) -> None:
    config, fields = record.config, flatten(record.config)
    say(
        f"{config.preset} with {config.model.backbone} on {dataset.name} "
        f"({record.data.images:,} images), {trainer.devices}, {trainer.precision}, in {workdir}"
    )
    if dataset.train.images.array is None:  # the user's own images
        say(f"Chose {', '.join(f'{name}={fields[name]}' for name in record.chosen) or 'nothing'}.")
    say("\n".join(dataset.describe()))


def _loader(trainer: Trainer, pictures: Pictures, state: State) -> Loader:
    config, devices = trainer.config, trainer.devices
    shared = config.batch_size, config.seed, usable_cores(config.data.workers)
    if config.data.loader == "resident":
        return ResidentLoader(pictures, *shared, devices.replicated)
    steps = range(int(state.step), trainer.total_steps)
    share = devices.split, devices.own_rows(config.batch_size)
    return StreamingLoader(pictures, *shared, *share, trainer.recipes, trainer.inputs.size, steps)


def _compile(trainer: Trainer, state: State, feed: Feed) -> Any:
    lowered = trainer.steps.lower(state, feed, trainer.step_key, 1)
    if trainer.devices.are_cpus:
        warn_if_slow(lowered, trainer.total_steps - int(state.step))
    say("Compiling.")
    compiled = lowered.compile()
    if trainer.devices.are_cpus:
        require_host_memory(compiled)
    return compiled
