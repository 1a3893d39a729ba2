"""mvmoco against itself: what each feature costs, and how time and memory grow."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from benchmarks import ours
from benchmarks.cases import case
from benchmarks.contest import Contestant, Entry, contest
from benchmarks.tables import show


def _compare(title: str, rounds: int, entries: Mapping[str, Callable[[], Contestant]]) -> None:
    named = [Entry(name, prepare, environment=ours.MALLOC) for name, prepare in entries.items()]
    show(title, contest(named, rounds, warm=True))


def presets(on_cpu: bool, rounds: int) -> None:
    """How many epochs of the baselines fit in the default's time."""
    default, fast, moco = (case("small", p, on_cpu) for p in ("mvmoco", "fast_moco", "moco_v2"))
    entries = {
        "mvmoco": partial(ours.epoch, default),
        "fast_moco, one group": partial(ours.epoch, fast.changed({"model.bn_groups": 1})),
        "moco_v2": partial(ours.epoch, moco),
    }
    _compare(f"Presets, over whole epochs: {default}", rounds, entries)


def patches(on_cpu: bool, rounds: int) -> None:
    whole, divided = (case("resnet50", preset, on_cpu) for preset in ("moco_v3", "fast_moco"))
    entries = {
        "moco_v3": partial(ours.step, whole),
        "fast_moco": partial(ours.step, divided),
        "fast_moco, model.remat": partial(ours.step, divided.changed({"model.remat": True})),
    }
    _compare(f"Patches and remat: {whole}", rounds, entries)


def targets(on_cpu: bool, rounds: int) -> None:
    chain = case("resnet18", "mvmoco_plain", on_cpu)
    entries = {
        "three targets": partial(ours.step, chain),
        "three in a star": partial(ours.step, chain.changed({"method.topology": "star"})),
        "one target": partial(ours.step, chain.changed({"method.targets": 1})),
        "a forward pass": partial(ours.forward, chain),
        "augmenting four views": partial(ours.augmentation, chain),
    }
    _compare(f"Targets and augmentation: {chain}", rounds, entries)


def dispatch(on_cpu: bool, rounds: int) -> None:
    paper = case("resnet18", "multiview", on_cpu).changed({"batch_size": 16})
    paper = paper._replace(steps=8 if on_cpu else 256)
    entries = {
        f"{paper.steps} steps a dispatch": partial(ours.step, paper),
        "one step a dispatch": partial(ours.step, paper, dispatches=paper.steps),
    }
    _compare(f"Dispatch: {paper}", rounds, entries)


def growth(on_cpu: bool, rounds: int) -> None:
    base = case("small", "mvmoco_plain", on_cpu)._replace(images=50_000)
    longer = base.changed({"method.queue_size": 10 * base.config.method.queue_size})
    entries = {
        "50,000 images": partial(ours.step, base),
        "ten times the images": partial(ours.step, base._replace(images=500_000)),
        "ten times the queue": partial(ours.step, longer),
    }
    _compare(f"Growth: {base}", rounds, entries)
    sets = {f"against {images:,}": partial(ours.knn, images) for images in (50_000, 500_000)}
    _compare("Growth: kNN of 2,000 images", rounds, sets)


def start(on_cpu: bool, rounds: int) -> None:
    """From the command to its first finished step, with an empty compile cache and then again."""
    batch = case("resnet18", "mvmoco_plain", on_cpu).config.batch_size
    # The digits, enlarged, stand in for CIFAR, which would need a download.
    flags = ["--config=cifar10:mvmoco_plain", "--config.data.name=digits"]
    flags += [f"--config.batch_size={batch}"]
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}
        for run in range(1 + rounds):
            workdir = f"--workdir={Path(folder) / str(run)}"
            command, began = [sys.executable, "-m", "mvmoco_jax.main", *flags, workdir], time.time()
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
                next(line for line in process.stdout or () if line.startswith(b"step 1/"))
                seconds.append(f"{time.time() - began:.1f}")
                process.kill()
    print(f"\nSeconds until ResNet-18 has taken its first step of {batch} images")
    print(f"First start: {seconds[0]}. Later starts: {', '.join(seconds[1:])}.", flush=True)
