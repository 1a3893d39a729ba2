"""Compiles a config's step from shapes alone, and reads what the compiler made of it."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from mvmoco_jax import load_config
from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.automatic import Pretrained, resolve
from mvmoco_jax.config.fields import Fields, flatten
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.interop.sources import load_weights
from mvmoco_jax.method.feeds import Crops, Epoch, Feed, KeptViews
from mvmoco_jax.method.teacher import TEACHER
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.training.pretrain import Pretrainer

IMAGENET, OWN_IMAGES = 1_281_167, 3000
_IMAGES = {"cifar10": 50_000, "cifar100": 50_000, "digits": 1297}
_KINDS = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute"
_COLLECTIVE = re.compile(rf" = (.*?) ({_KINDS})(-start)?\(")
_ARRAY = re.compile(r"\b[a-z]+(\d*)\[([\d,]*)\]")
_INSTRUCTION = re.compile(r"^  (?:ROOT )?%\S+ = (?:\(.*?\)|\S+) ([\w-]+)\(", re.MULTILINE)
_NO_KERNELS = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while", "call"}


class Collective(NamedTuple):
    kind: str
    size: int  # of its result on one device, in bytes
    shapes: list[tuple[int, ...]]


def settings_of(
    config: str, images: int | None, changes: Fields | None = None
) -> tuple[Settings, int]:
    fields = flatten(load_config(config)) | (changes or {})
    is_imagenet = fields["data.image_size"] == 224
    images = images or _IMAGES.get(fields["data.name"], IMAGENET if is_imagenet else OWN_IMAGES)
    names = fields["model.weights"], fields["method.teacher"]
    start, teacher = (
        Pretrained(model.architecture, model.size)
        if (model := name and load_weights(name))
        else None
        for name in names
    )
    return resolve(fields, images, None, lambda _: not is_imagenet, start, teacher), images


def trainer_for(settings: Settings, devices: Devices, images: int) -> Pretrainer:
    inputs = InputFormat(settings.data.image_size, (0.5,) * 3, (0.25,) * 3)
    length = RunLength.of(settings.epochs, images, settings.batch_size)
    return Pretrainer(settings, inputs, length, devices)


def arguments(trainer: Pretrainer, images: int, replicated: Any, split: Any) -> tuple[Any, ...]:
    """The shapes of what the step takes."""
    settings = trainer.settings
    like: Any = jax.ShapeDtypeStruct
    (state, frozen), batch, side = trainer.abstract(), settings.batch_size, trainer.inputs.size
    if settings.method.teacher:
        frozen = {**frozen, TEACHER: like((images, settings.method.teacher_features), np.float16)}
    batches = like((images // batch, batch), np.int32)
    feed: Feed = Epoch(
        like((images, side, side, 3), np.uint8), like((images, 2), np.int32), batches
    )
    if kept := settings.data.kept_views:
        backbone = trainer.method.network.backbone.clone(takes_activations=False)
        view = jax.eval_shape(
            lambda v: backbone.apply(v, backbone.example(3), method=Backbone.activations),
            backbone.abstract_variables(3),
        )
        feed = KeptViews(like((images, kept, *view.shape[1:]), np.uint16), batches)
    state, frozen, feed, key, count = jax.tree.map(
        lambda leaf: like(leaf.shape, leaf.dtype, sharding=replicated),
        (state, frozen, feed, jax.random.key(0), np.int32(1)),
    )
    if settings.data.loader == "streaming" and not kept:
        crops = [
            like((batch, v.number, *v.shape, 3), np.uint8, sharding=split) for v in trainer.views
        ]
        feed = Crops(crops, like((batch,), np.int32, sharding=split))
    return state, frozen, feed, key, count


def compile_step(settings: Settings, devices: Devices, images: int) -> Any:
    trainer = trainer_for(settings, devices, images)
    shapes = arguments(trainer, images, devices.replicated, devices.split)
    return trainer.steps.lower(*shapes).compile()


def collectives(text: str) -> Iterator[Collective]:
    for result, kind, is_started in _COLLECTIVE.findall(text):
        arrays = [
            (int(bits or 8) // 8, tuple(map(int, filter(None, sides.split(",")))))
            for bits, sides in _ARRAY.findall(result)
        ]
        if is_started and kind != "all-reduce":  # its operands come first
            arrays = arrays[len(arrays) // 2 :]
        size = sum(width * math.prod(shape) for width, shape in arrays)
        yield Collective(kind, size, [shape for _, shape in arrays])


def kernels(text: str) -> int:
    """Of the largest computation, which is the step."""
    steps = (_INSTRUCTION.findall(computation) for computation in text.split("\n}\n"))
    return sum(operation not in _NO_KERNELS for operation in max(steps, key=len))
