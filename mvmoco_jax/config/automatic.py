"""Chooses the fields that are "auto", from the starting weights and the data.

No choice depends on the machine, so the same command resumes anywhere.
"""

import math
from collections.abc import Callable

from mvmoco_jax.config.fields import Fields, to_settings
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.models.families import BACKBONES
from mvmoco_jax.models.family import Architecture
from mvmoco_jax.optim.schedules import RunLength, peak_rate

LARGEST_SIZE = 128  # of a view, where it is chosen
_SMALLEST_SIZE, _SMALLEST_PRETRAINED_SIZE = 16, 64
_FROM_SCRATCH = {"model.backbone": "resnet18", "model.width": 64}


def resolve(
    fields: Fields,
    images: int,
    side: int | None = None,
    fits: Callable[[int], bool] = lambda size: True,
    architecture: Architecture | None = None,
) -> Settings:
    """Turns a config's fields into a run's settings.

    Args:
        fields: every field.
        images: how many there are to train on.
        side: their median shorter side, where it is known.
        fits: whether they can live on the device, given the size of a view.
        architecture: that of the starting weights.
    """
    network = architecture.fields() if architecture else _FROM_SCRATCH
    # At twice the view's size, a crop of a quarter of the area is still sharp. That size is needed
    # to read the data, and so does not depend on it.
    view = _given(fields, "data.image_size", LARGEST_SIZE)
    fields = _filled(fields, {**network, "data.stored_size": 2 * view})
    fields = _with_batches(_with_view_size(fields, side), images)
    loader = "resident" if fits(fields["data.image_size"]) else "streaming"
    length = RunLength.of(fields["epochs"], images, fields["batch_size"])
    return to_settings(_with_rates(_filled(fields, {"data.loader": loader}), length.total_steps))


def _with_view_size(fields: Fields, side: int | None) -> Fields:
    smallest = _SMALLEST_PRETRAINED_SIZE if fields["model.weights"] else _SMALLEST_SIZE
    size, grid = min(max(side or LARGEST_SIZE, smallest), LARGEST_SIZE), fields["method.grid"]
    size = _multiple(size, math.lcm(8, grid))
    small = _given(fields, "data.image_size", size) <= 48
    fields = _filled(fields, {"model.stem": "cifar" if small else "imagenet"})
    patch_size = BACKBONES[fields["model.backbone"]](stem=fields["model.stem"]).patch_size
    return _filled(fields, {"data.image_size": _multiple(size, grid * patch_size)})


def _with_batches(fields: Fields, images: int) -> Fields:
    limit = min(2 * math.sqrt(images), 512, images, _given(fields, "method.queue_size", images))
    batch = _given(fields, "batch_size", max(_power_of_two(limit), 2))
    groups = [n for n in range(1, max(batch // 32, 2) + 1) if batch % n == 0 and n < batch]
    return _filled(
        fields,
        {
            "epochs": 10 if fields["model.weights"] else 100,
            "batch_size": batch,
            "model.bn_groups": max(groups, default=1),
            # In a longer queue, too many negatives would be stale or the image's own.
            "method.queue_size": max(min(_power_of_two(images / 4), 65_536), batch),
        },
    )


def _with_rates(fields: Fields, steps: int) -> Fields:
    """The optimiser, and the rates that depend on the run's length."""
    pretrained = bool(fields["model.weights"])
    fields = _filled(fields, {"optimizer.name": "sgd" if pretrained else "muon"})
    muon = fields["optimizer.name"] == "muon"
    fields = _filled(fields, {"optimizer.learning_rate": 0.05 if muon else 0.2})
    # A target forgets this many times in a run. Heads without batch norm need it slower.
    turnovers, fastest = (200, 0.8) if muon else (80, 0.95)
    fastest = fastest if fields["model.predictor"] else 0.99
    momentum = min(max(1 - turnovers / max(steps, 1), fastest), 0.999)
    # At the peak rate, a weight is forgotten in a tenth of the run.
    peak = peak_rate(
        fields["optimizer.learning_rate"], fields["batch_size"], fields["optimizer.base_batch_size"]
    )
    decay = float(f"{min(10 / max(peak * steps, 1), 0.3):.3g}") if muon and not pretrained else 5e-4
    return _filled(fields, {"method.momentum": round(momentum, 4), "optimizer.weight_decay": decay})


def _given(fields: Fields, name: str, otherwise: int) -> int:
    return otherwise if fields[name] == AUTO else int(fields[name])


def _filled(fields: Fields, choices: Fields) -> Fields:
    return fields | {name: choices[name] for name in choices if fields[name] == AUTO}


def _multiple(limit: int, step: int) -> int:
    """The largest that is within the limit, and at least `step`."""
    return max(limit // step, 1) * step


def _power_of_two(limit: float) -> int:
    """The largest that is within the limit, and at least 1."""
    return 1 << max(int(limit).bit_length() - 1, 0)
