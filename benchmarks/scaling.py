"""What each device holds and sends in the ImageNet step: `python -m benchmarks.scaling`.

Nothing runs. The figures are read from the step as XLA partitions it over simulated CPU devices.
"""

import argparse
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

from mvmoco_jax import load_config
from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.automatic import resolve
from mvmoco_jax.config.fields import flatten
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.method.feeds import Crops
from mvmoco_jax.models.layers import cpu_convolution
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.training.memory import bytes_needed
from mvmoco_jax.training.pretrain import Pretrainer
from mvmoco_jax.training.trainer import Trainer

IMAGES = 1_281_167
_KINDS = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute"
_COLLECTIVE = re.compile(rf" = (.*?) ({_KINDS})\(")
_ARRAY = re.compile(r"\b[a-z]+(\d*)\[([\d,]*)\]")


def arguments(trainer: Trainer, replicated: Any, split: Any) -> tuple[Any, ...]:
    """The shapes of what the step takes when its images stream."""
    batch, like = trainer.settings.batch_size, jax.ShapeDtypeStruct
    views = [like((batch, v.number, *v.shape, 3), np.uint8, sharding=split) for v in trainer.views]
    (state, frozen), key, count = jax.tree.map(
        lambda leaf: like(leaf.shape, leaf.dtype, sharding=replicated),
        (trainer.abstract(), jax.random.key(0), np.int32(1)),
    )
    return state, frozen, Crops(views, like((batch,), np.int32, sharding=split)), key, count


def compile_step(config: Settings, devices: Devices) -> Any:
    inputs = InputFormat(config.data.image_size, (0.5,) * 3, (0.25,) * 3)
    trainer = Pretrainer(
        config, inputs, RunLength.of(config.epochs, IMAGES, config.batch_size), devices
    )
    shapes = arguments(trainer, devices.replicated, devices.split)
    with patch.object(cpu_convolution, "pays_off", return_value=False):  # as on an accelerator
        return trainer.steps.lower(*shapes).compile()


def collectives(compiled: Any) -> Iterator[tuple[str, int]]:
    """Each one's kind, and the bytes of its result on one device."""
    for shapes, kind in _COLLECTIVE.findall(compiled.as_text()):
        sizes = (
            int(bits or 8) // 8 * math.prod(map(int, filter(None, sides.split(","))))
            for bits, sides in _ARRAY.findall(shapes)
        )
        yield kind, sum(sizes)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling")
    parser.add_argument("--config", default="imagenet:fast_moco")
    parser.add_argument("--devices", nargs="+", type=int, default=[8, 64, 256])
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(args.devices))
    jax.config.update("jax_disable_most_optimizations", True)
    config = resolve(flatten(load_config(args.config)), IMAGES)
    for count in args.devices:
        compiled = compile_step(config, Devices(jax.devices()[:count]))
        print(
            f"For each of {count} devices: {compiled.cost_analysis()['flops'] / 1e9:,.0f} GFLOP, "
            f"{bytes_needed(compiled) / 1e9:.2f} GB, of which "
            f"{compiled.memory_analysis().alias_size_in_bytes / 1e9:.2f} are the state"
        )
        found = list(collectives(compiled))
        for kind, times in Counter(kind for kind, _ in found).items():
            total = sum(size for each, size in found if each == kind)
            print(f"  {times} x {kind}, {total / 1e6:.2f} MB in all", flush=True)


if __name__ == "__main__":
    main()
