"""The training loop."""

from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import jax

from mvmoco_jax.data.decoding import Unreadable
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.status import HostStatus, StatusExchange
from mvmoco_jax.errors import Diverged, Interrupted, UserError
from mvmoco_jax.method.feeds import Feed
from mvmoco_jax.method.state import Frozen, State
from mvmoco_jax.monitoring.monitor import Callback, Monitor
from mvmoco_jax.monitoring.profiler import Profiler
from mvmoco_jax.terminal import say
from mvmoco_jax.training.dispatch import dispatch_steps
from mvmoco_jax.training.estimate import warn_if_slow
from mvmoco_jax.training.memory import bytes_needed, require_host_memory
from mvmoco_jax.training.signals import StopRequest
from mvmoco_jax.training.trainer import Loader, Trainer
from mvmoco_jax.workdir.checkpoints import CheckpointWriter
from mvmoco_jax.workdir.workdir import Workdir

# Scores a state, and now and then calls the function, which may raise to stop it.
Score = Callable[[State, Frozen, Callable[[], None]], dict[str, float]]


def loop(
    trainer: Trainer,
    state: State,
    frozen: Frozen,
    loader: Loader,
    workdir: Workdir,
    way_to_resume: str,
    score: Score | None = None,
    callback: Callback | None = None,
) -> State:
    """Trains to the last step. Whatever ends it earlier, a sound state is saved first."""
    settings, devices, last = trainer.settings, trainer.devices, trainer.length.total_steps
    step = saved = int(state.step)
    period = settings.eval.every_epochs * trainer.length.steps_per_epoch
    steps_to_score = range(period, last, period) if period else ()
    with hosts.shared_errors():
        train_steps = _compile(trainer, state, frozen, loader.feed(step))

    with (
        StopRequest() as stop,
        closing(CheckpointWriter(workdir, settings.checkpoint, devices.count)) as checkpoints,
        closing(Profiler(workdir, settings.profile)) as profiler,
        closing(Monitor(settings, trainer.length, workdir, step, callback)) as monitor,
    ):
        timer, status = monitor.timer, HostStatus()
        exchange = StatusExchange(
            devices,
            lambda: HostStatus(
                stop.signal_number, checkpoints.is_overdue(), timer.seconds_per_step
            ),
        )
        try:
            while step < last and not status.signal_number:
                profiler.reach(step, state)
                count = dispatch_steps(settings, step, status.seconds_per_step, devices.are_cpus)
                count = min(count, loader.steps_in_feed(step), last - step)
                next_status, feed = exchange.start(), loader.feed(step)
                with jax.profiler.StepTraceAnnotation("train", step_num=step + 1):
                    state, history = train_steps(state, frozen, feed, trainer.step_key, count)
                step += count
                monitor.observe(range(step - count + 1, step + 1), history)
                if score and step in steps_to_score:
                    profiler.reach(step, state)
                    monitor.add_scores(partial(_try_scoring, score, state, frozen, exchange))
                status = next_status()
                checkpoints.check()
                if status.signal_number or status.save or step == last or checkpoints.is_due(step):
                    monitor.flush()
                    checkpoints.save(state)
                    saved = step
        except Exception as error:
            if step > saved and not isinstance(error, Diverged):
                _try_saving(state, monitor, checkpoints)
            raise
        with hosts.shared_errors():
            checkpoints.wait()
    if signal_number := max(hosts.gather(stop.signal_number)):
        raise Interrupted(f"Saved step {step}. To continue: {way_to_resume}", signal_number)
    return state


def _compile(trainer: Trainer, state: State, frozen: Frozen, feed: Feed) -> Any:
    lowered = trainer.steps.lower(state, frozen, feed, trainer.step_key, 1)
    if trainer.devices.are_cpus:
        warn_if_slow(lowered, trainer.length.total_steps - int(state.step))
    say("Compiling.")
    compiled = lowered.compile()
    if trainer.devices.are_cpus:
        require_host_memory(bytes_needed(compiled))
    return compiled


def _try_scoring(
    score: Score, state: State, frozen: Frozen, exchange: StatusExchange
) -> dict[str, float]:
    """A signal cuts it short, since a large set takes longer than a preempted machine has left."""

    def check() -> None:
        if signal_number := exchange.start()().signal_number:
            raise Interrupted("", signal_number)

    try:
        return score(state, frozen, check)
    except Interrupted:
        return {}
    except Unreadable as error:
        if hosts.count() > 1:  # the others are still scoring
            raise
        say(f"Step {state.step} has no score. {error}")
        return {}


def _try_saving(state: State, monitor: Monitor, checkpoints: CheckpointWriter) -> None:
    """After a failure, which stays the one to report if the state or the disk is beyond use."""
    with suppress(Exception):
        with suppress(UserError):  # the logs may be what failed
            monitor.flush()
        checkpoints.save(state)
        checkpoints.wait()
        say(f"Saved step {state.step}.")
