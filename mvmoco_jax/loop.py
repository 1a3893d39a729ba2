"""The training loop."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import jax

from mvmoco_jax.core.feeds import Feed
from mvmoco_jax.core.state import State
from mvmoco_jax.data.dataset import Pictures, usable_cores
from mvmoco_jax.data.resident import ResidentLoader
from mvmoco_jax.data.streaming import StreamingLoader
from mvmoco_jax.errors import Interrupted
from mvmoco_jax.runtime import hosts
from mvmoco_jax.runtime.checkpoints import CheckpointWriter
from mvmoco_jax.runtime.estimate import warn_if_slow
from mvmoco_jax.runtime.memory import require_host_memory
from mvmoco_jax.runtime.monitor import Monitor
from mvmoco_jax.runtime.profiler import Profiler
from mvmoco_jax.runtime.signals import StopRequest
from mvmoco_jax.runtime.stepper import Stepper
from mvmoco_jax.runtime.wishes import Ballot, Wishes
from mvmoco_jax.runtime.workdir import Workdir
from mvmoco_jax.terminal import say

Loader = ResidentLoader | StreamingLoader
# Scores a state, and now and then calls the function, which may raise to stop it.
Score = Callable[[State, Callable[[], None]], dict[str, float]]


def loop(
    trainer: Stepper,
    state: State,
    loader: Loader,
    workdir: Workdir,
    way_to_resume: str,
    score: Score | None = None,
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
            most = min(loader.steps_at_once, last - step)
            count = min(pace.steps_after(step, agreed.seconds_per_step), most)
            outcome = ballot.cast()
            with jax.profiler.StepTraceAnnotation("train", step_num=step + 1):
                state, history = train_steps(state, loader.feed(step), trainer.step_key, count)
            monitor.observe(range(step + 1, step + count + 1), history)
            step += count
            if score and steps_between_scores and step % steps_between_scores == 0 and step < last:
                profiler.reach(step, state)
                monitor.add_scores(partial(_scores_unless_stopped, score, state, ballot))
            agreed = outcome()
            checkpoints.check()
            if agreed.signal_number or agreed.save or step == last or checkpoints.is_due(step):
                monitor.flush()
                checkpoints.save(state)
        with hosts.together():
            checkpoints.wait()
    if signal_number := max(hosts.gather(stop.signal_number)):
        raise Interrupted(f"Saved step {step}. To continue: {way_to_resume}", signal_number)
    return state


def _scores_unless_stopped(score: Score, state: State, ballot: Ballot) -> dict[str, float]:
    """Scoring a large set takes longer than a preempted machine has left."""

    def check() -> None:
        if signal_number := ballot.cast()().signal_number:
            raise Interrupted("", signal_number)

    try:
        return score(state, check)
    except Interrupted:
        return {}


def loader_for(trainer: Stepper, pictures: Pictures, state: State) -> Loader:
    config, devices = trainer.config, trainer.devices
    shared = config.batch_size, config.seed, usable_cores(config.data.workers)
    if config.data.loader == "resident":
        return ResidentLoader(pictures, *shared, devices.replicated)
    steps = range(int(state.step), trainer.total_steps)
    share = devices.split, devices.own_rows(config.batch_size)
    return StreamingLoader(pictures, *shared, *share, trainer.views, steps)


def _compile(trainer: Stepper, state: State, feed: Feed) -> Any:
    lowered = trainer.steps.lower(state, feed, trainer.step_key, 1)
    if trainer.devices.are_cpus:
        warn_if_slow(lowered, trainer.total_steps - int(state.step))
    say("Compiling.")
    compiled = lowered.compile()
    if trainer.devices.are_cpus:
        require_host_memory(compiled)
    return compiled
