"""Chooses the fields that are "auto", from the starting weights and the data.

No choice depends on the machine, so the same command resumes anywhere.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from mvmoco_jax.config.build import peak_rate
from mvmoco_jax.config.defaults import AUTO, defaults
from mvmoco_jax.config.fields import Fields, flatten, from_fields
from mvmoco_jax.models.network import BACKBONES

LARGEST_SIZE = 128  # of a view, where it is chosen
_SMALLEST_SIZE, _SMALLEST_PRETRAINED_SIZE = 16, 64
_FROM_SCRATCH = {"model.backbone": "resnet18", "model.width": 64}


def before_data(config: ConfigDict, architecture: Mapping[str, Any] | None) -> ConfigDict:
    """The network, which follows the starting weights, and the size at which images are kept."""
    size = LARGEST_SIZE if config.data.image_size == AUTO else config.data.image_size
    # At twice the view's size, a crop of a quarter of the area is still sharp.
    return _filled(config, {**(architecture or _FROM_SCRATCH), "data.stored_size": 2 * size})


def with_data(
    config: ConfigDict, images: int, side: int | None, fits: Callable[[int], bool]
) -> ConfigDict:
    """`side` is the images' median shorter side, where it is known.

    `fits` says whether they can live on the device, given the size of a view.
    """
    pretrained = bool(config.model.weights)
    size = max(side or LARGEST_SIZE, _SMALLEST_PRETRAINED_SIZE if pretrained else _SMALLEST_SIZE)
    size = _multiple(min(size, LARGEST_SIZE), math.lcm(8, config.method.grid))
    small = (size if config.data.image_size == AUTO else config.data.image_size) <= 48
    config = _filled(config, {"model.stem": "cifar" if small else "imagenet"})
    cell = BACKBONES[config.model.backbone](stem=config.model.stem).cell
    batch = min(_power_of_two(2 * math.sqrt(images)), 512, max(_power_of_two(images), 2))
    if config.method.queue_size != AUTO:
        batch = min(batch, _power_of_two(max(config.method.queue_size, 2)))
    config = _filled(
        config,
        {
            "epochs": 10 if pretrained else 100,
            "batch_size": batch,
            "data.image_size": _multiple(size, config.method.grid * cell),
        },
    )
    batch = config.batch_size
    groups = [n for n in range(1, max(batch // 32, 2) + 1) if batch % n == 0 and n < batch]
    return _filled(
        with_steps(config, config.epochs * (images // batch)),
        {
            "data.loader": "resident" if fits(config.data.image_size) else "streaming",
            "model.bn_groups": max(groups, default=1),
            # In a longer queue, too many negatives would be stale or the image's own.
            "method.queue_size": max(min(_power_of_two(images / 4), 65_536), batch),
        },
    )


def with_steps(config: ConfigDict, steps: int) -> ConfigDict:
    """The optimiser, and the rates that depend on the run's length."""
    pretrained, usual = bool(config.model.weights), defaults().optimizer
    config = _filled(config, {"optimizer.name": "sgd" if pretrained else "muon"})
    muon = config.optimizer.name == "muon"
    config = _filled(config, {"optimizer.learning_rate": 0.05 if muon else usual.learning_rate})
    # A target forgets this many times in a run. Heads without batch norm need it slower.
    turnovers, fastest = (200, 0.8) if muon else (80, 0.95)
    fastest = fastest if config.model.predictor else 0.99
    momentum = min(max(1 - turnovers / max(steps, 1), fastest), 0.999)
    # At the peak rate, a weight is forgotten in a tenth of the run.
    decay = min(10 / max(peak_rate(config) * steps, 1), 0.3)
    return _filled(
        config,
        {
            "method.momentum": round(momentum, 4),
            "optimizer.weight_decay": (
                float(f"{decay:.3g}") if muon and not pretrained else usual.weight_decay
            ),
        },
    )


def _filled(config: ConfigDict, choices: Fields) -> ConfigDict:
    fields = flatten(config)
    return from_fields(fields | {name: choices[name] for name in choices if fields[name] == AUTO})


def _multiple(limit: int, step: int) -> int:
    """The largest that is within the limit, and at least `step`."""
    return max(limit // step, 1) * step


def _power_of_two(limit: float) -> int:
    """The largest that is within the limit, and at least 1."""
    return 1 << max(int(limit).bit_length() - 1, 0)
