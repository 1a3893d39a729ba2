"""mvmoco's contestants: whole epochs, steps, and the parts of a step."""

import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import Case
from benchmarks.contest import Contestant
from mvmoco_jax.augment.recipes import Source
from mvmoco_jax.cli.process import MALLOC_TUNABLES
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.loaders.resident import resident_loader
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.evaluate.knn import knn_predict
from mvmoco_jax.method.step import draw
from mvmoco_jax.models.network import Network
from mvmoco_jax.monitoring.monitor import Monitor
from mvmoco_jax.training.dispatch import dispatch_steps
from mvmoco_jax.training.pretrain import Pretrainer
from mvmoco_jax.workdir.workdir import Workdir

MALLOC = {"GLIBC_TUNABLES": MALLOC_TUNABLES}  # as the command has it


class Machine(NamedTuple):
    description: str
    on_cpu: bool
    rates: dict[str, float]  # of a large matrix product, in FLOP/s for each precision


def machine() -> Machine:
    devices, rates = Devices(), {}
    side = 2048 if devices.are_cpus else 8192
    product = jax.jit(partial(jnp.matmul, preferred_element_type=jnp.float32))
    for precision in ("float32", "bfloat16"):
        matrix = jax.random.normal(jax.random.key(0), (side, side), precision)
        turn = _waiting(partial(product, matrix, matrix)).turn
        rates[precision] = 2 * side**3 / min(timeit.repeat(turn, number=1, repeat=20))
    description = f"{devices}, jax {jax.__version__}"
    return Machine(description, devices.are_cpus, rates)


def precision(case: Case) -> str:
    """What "auto" means for it here."""
    return Pretrainer(case.config, case.inputs, case.length, Devices()).precision


class _Run:
    def __init__(self, case: Case) -> None:
        config, self.step = case.config, 0
        self.trainer = Pretrainer(case.config, case.inputs, case.length, Devices())
        pictures, replicated = Images.of(case.pixels(), "train"), self.trainer.devices.replicated
        self.loader = resident_loader(pictures, config.batch_size, config.seed, 1, replicated)
        self.state, self.frozen = self.trainer.initial()
        self.warm()

    def warm(self) -> None:
        jax.block_until_ready(self.dispatch(1))

    def dispatch(self, count: int) -> Any:
        epoch, key = self.loader.feed(self.step), self.trainer.step_key
        self.state, history = self.trainer.steps(self.state, self.frozen, epoch, key, count)
        self.step += count
        return history


def epoch(case: Case) -> Contestant:
    """As in training: the shuffle, the steps, the progress lines and the logs."""
    run, folder = _Run(case), tempfile.TemporaryDirectory()
    monitor = Monitor(case.config, case.length, Workdir(folder.name), 0)
    length, on_cpu = case.length.steps_per_epoch, run.trainer.devices.are_cpus

    def turn() -> int:
        monitor.timer.restart()
        run.step -= run.step % length  # so that its dispatches end with the epoch, as a run's do
        end = run.step + length
        while (step := run.step) < end:
            count = dispatch_steps(case.config, step, monitor.timer.seconds_per_step, on_cpu)
            count = min(count, end - step)
            monitor.observe(range(step + 1, step + count + 1), run.dispatch(count))
        monitor.flush()
        return length

    def close() -> None:
        monitor.close()
        folder.cleanup()

    return Contestant(turn, _device_peak, run.warm, close)


def step(case: Case, dispatches: int = 1) -> Contestant:
    """`case.steps` steps, each with the gathering and the augmentation of its batch."""
    run = _Run(case)

    def turn() -> int:
        jax.block_until_ready([run.dispatch(case.steps // dispatches) for _ in range(dispatches)])
        return case.steps

    return Contestant(turn, _device_peak, run.warm)


def augmentation(case: Case) -> Contestant:
    """Drawing all of a step's views."""
    trainer = Pretrainer(case.config, case.inputs, case.length, Devices())
    views = partial(draw, trainer.method, trainer.views, case.inputs)
    batch = jnp.asarray(case.pixels()[: case.config.batch_size])
    sources = [Source(batch, jnp.full((len(batch), 2), case.inputs.size))] * len(trainer.views)
    return _waiting(partial(trainer.devices.jit(views), trainer.step_key, sources), repeats=20)


def forward(case: Case) -> Contestant:
    """One target's pass over one view."""
    trainer = Pretrainer(case.config, case.inputs, case.length, Devices())
    project = trainer.devices.jit(partial(trainer.method.network.apply, method=Network.project))
    view = jnp.asarray(case.pixels()[: case.config.batch_size] / np.float32(255))
    weights = {"params": trainer.initial()[0].targets[0]}
    return _waiting(partial(project, weights, view), repeats=case.steps)


def knn(images: int) -> Contestant:
    """2,000 test images against `images`, with ResNet-18's 512 features."""
    random = np.random.default_rng(0)
    train, test = (random.random((rows, 512), np.float32) for rows in (images, 2000))
    return _waiting(partial(knn_predict, train, random.integers(0, 100, images), test, 100, 200))


def _waiting(work: Callable[[], Any], repeats: int = 1) -> Contestant:
    def turn() -> int:
        jax.block_until_ready([work() for _ in range(repeats)])
        return repeats

    jax.block_until_ready(work())
    return Contestant(turn, _device_peak, lambda: jax.block_until_ready(work()))


def _device_peak() -> int:
    return int((jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0))
