"""Chooses the fields that are "auto", from the starting weights and the data.

Only the batch depends on the machine. A run keeps its choices, so it resumes anywhere.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from mvmoco_jax.config.build import build_pairing, kept_bytes_per_view, shares_frozen_blocks
from mvmoco_jax.config.fields import Fields, to_settings
from mvmoco_jax.config.presets import DEFAULT_PRESET
from mvmoco_jax.config.schema import MAX_KEPT_BYTES, Settings
from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.models.families import make_backbone
from mvmoco_jax.models.family import Architecture
from mvmoco_jax.optim.schedules import RunLength, peak_rate

LARGEST_SIZE = 128  # of a view, where it is chosen
_SMALLEST_SIZE, _SMALLEST_PRETRAINED_SIZE = 16, 64
_FROM_SCRATCH = {"model.backbone": "resnet18", "model.width": 64}
_KEPT_VIEWS, _ADAPTING_EPOCHS = 6, 8
_TEACHER_FEATURES, _TEACHER_SCALE = 512, 3
_RATE_AND_DECAY = {"muon": (0.05, 5e-4), "adamw": (1e-3, 0.05)}
_FEATURE_STEPS = 1600  # it has been tried in runs of up to this length


class Pretrained(NamedTuple):
    """What is known of starting weights, or of a teacher."""

    architecture: Architecture
    size: int | None  # of the images that it is made for


def resolve(
    fields: Fields,
    images: int,
    side: int | None = None,
    fits: Callable[[int], bool] = lambda size: True,
    start: Pretrained | None = None,
    teacher: Pretrained | None = None,
    devices: int = 1,
) -> Settings:
    """Turns a config's fields into a run's settings.

    Args:
        fields: every field.
        images: how many there are to train on.
        side: their median shorter side, where it is known.
        fits: whether they can live on the device, given the size of a view.
        start: the starting weights.
        teacher: the model that `method.teacher` names.
        devices: how many are to share a batch.
    """
    fields = _with_network(_with_targets(fields), start)
    own_size = (start and start.size) or 0
    # At twice the view's size, a crop of a quarter of the area is still sharp. That size is needed
    # to read the data, and so does not depend on it.
    sizes = own_size, _given(fields, "encoder.size", 0), _given(fields, "method.teacher_size", 0)
    stored = max(2 * _given(fields, "data.image_size", LARGEST_SIZE), *sizes)
    fields = _with_view_size(_filled(fields, {"data.stored_size": stored}), side, own_size)
    fields = _with_teacher(_with_batches(fields, images, devices), teacher)
    size = fields["data.image_size"]
    loader = "resident" if fits(size) else "streaming"
    choices = {"data.loader": loader, "encoder.size": max(size, own_size), "encoder.crop": "whole"}
    length = RunLength.of(fields["epochs"], images, fields["batch_size"])
    fields = _with_rates(_filled(fields, choices), length.total_steps)
    fields = _with_feature_loss(fields, length.total_steps)
    if fields["data.kept_views"] == AUTO:
        kept = _kept_views(to_settings(fields | {"data.kept_views": 0}), images)
        fields = fields | {"data.kept_views": kept}
    return to_settings(fields)


def _with_targets(fields: Fields) -> Fields:
    """Beside a teacher, EMA targets and patches cost more time than they gain."""
    fields = _filled(fields, {"method.targets": 0 if fields["method.teacher"] else 2})
    grid, temperature = (2, 0.2) if fields["method.targets"] else (1, 0.5)
    fields = _filled(fields, {"method.grid": grid, "method.temperature": temperature})
    return _filled(fields, {"method.subset": min(fields["method.grid"], 2)})


def _with_network(fields: Fields, start: Pretrained | None) -> Fields:
    network = start.architecture.fields() if start else _FROM_SCRATCH
    if fields["model.backbone"] not in (AUTO, network["model.backbone"]):
        network = network | {"model.options": ""}  # another backbone has other options
    return _filled(fields, {"model.options": "", **network})


def _with_teacher(fields: Fields, teacher: Pretrained | None) -> Fields:
    size = features = 0
    if teacher:
        backbone, view = make_backbone(teacher.architecture), fields["data.image_size"]
        enlarged = math.ceil(_TEACHER_SCALE * view / backbone.patch_size) * backbone.patch_size
        size = min(teacher.size or _multiple(view, backbone.patch_size), enlarged)
        features = min(backbone.features, _TEACHER_FEATURES)
    return _filled(fields, {"method.teacher_size": size, "method.teacher_features": features})


def _kept_views(settings: Settings, images: int) -> int:
    """As many as fit, if that is enough for variety and each would be used again."""
    if settings.augment.views or not settings.model.trained_blocks:
        return 0
    if settings.method.grid > 1 or not shares_frozen_blocks(settings):
        return 0
    per_step = build_pairing(settings.method).views
    room = MAX_KEPT_BYTES // (images * kept_bytes_per_view(settings))
    kept = min(max(_KEPT_VIEWS, per_step + 1), room)
    return kept if per_step < kept < per_step * settings.epochs else 0


def _with_view_size(fields: Fields, side: int | None, own_size: int) -> Fields:
    if fields["model.trained_blocks"] and own_size:
        side = own_size // 2  # frozen blocks cannot adjust to the pictures' own scale
    smallest = _SMALLEST_PRETRAINED_SIZE if fields["model.weights"] else _SMALLEST_SIZE
    size, grid = min(max(side or LARGEST_SIZE, smallest), LARGEST_SIZE), fields["method.grid"]
    size = _multiple(size, math.lcm(8, grid))
    small = _given(fields, "data.image_size", size) <= 48
    fields = _filled(fields, {"model.stem": "cifar" if small else "imagenet"})
    architecture = Architecture(*(fields[f"model.{name}"] for name in Architecture._fields))
    patch_size = make_backbone(architecture).patch_size
    return _filled(fields, {"data.image_size": _multiple(size, grid * patch_size)})


def _with_batches(fields: Fields, images: int, devices: int) -> Fields:
    limit = min(2 * math.sqrt(images), 512, images, _given(fields, "method.queue_size", images))
    shares = math.lcm(devices, _given(fields, "model.bn_groups", 1))
    batch = _given(fields, "batch_size", _multiple(max(_power_of_two(limit), 2), shares))
    groups = [n for n in range(1, max(batch // 32, 2) + 1) if batch % n == 0 and n < batch]
    return _filled(
        fields,
        {
            "epochs": _epochs(fields, images),
            "batch_size": batch,
            "model.bn_groups": max(groups, default=1),
            # In a longer queue, too many negatives would be stale or the image's own.
            "method.queue_size": max(min(_power_of_two(images / 4), 65_536), batch),
        },
    )


def _epochs(fields: Fields, images: int) -> int:
    if not fields["model.trained_blocks"]:
        return 10 if fields["model.weights"] else 100
    # A few blocks learn in some hundred steps, so a large set needs fewer passes.
    return min(max(round(_ADAPTING_EPOCHS * math.sqrt(3000 / images)), 1), _ADAPTING_EPOCHS)


def _with_rates(fields: Fields, steps: int) -> Fields:
    """The optimiser, and the rates that depend on the run's length."""
    pretrained = bool(fields["model.weights"])
    fields = _filled(fields, {"optimizer.name": "sgd" if pretrained else "muon"})
    name = fields["optimizer.name"]
    muon, (rate, decay) = name == "muon", _RATE_AND_DECAY.get(name, (0.2, 5e-4))
    fields = _filled(
        fields, {"optimizer.learning_rate": rate, "optimizer.tokens_are_kernels": False}
    )
    # A target forgets this many times in a run. Heads without batch norm need it slower.
    turnovers, fastest = (200, 0.8) if muon else (80, 0.95)
    fastest = fastest if fields["model.predictor"] else 0.99
    momentum = min(max(1 - turnovers / max(steps, 1), fastest), 0.999)
    # At the peak rate, a weight is forgotten in a tenth of the run.
    peak = peak_rate(
        fields["optimizer.learning_rate"], fields["batch_size"], fields["optimizer.base_batch_size"]
    )
    if muon and not pretrained:
        decay = float(f"{min(10 / max(peak * steps, 1), 0.3):.3g}")
    return _filled(fields, {"method.momentum": round(momentum, 4), "optimizer.weight_decay": decay})


def _with_feature_loss(fields: Fields, steps: int) -> Fields:
    """Only for the tuned recipe, from scratch."""
    recipe = fields["preset"], fields["optimizer.name"], fields["method.objective"]
    is_helped = fields["model.weights"] or fields["method.teacher"]
    is_used = recipe == (DEFAULT_PRESET, "muon", "info_nce") and not is_helped
    return _filled(fields, {"method.feature_steps": min(steps, _FEATURE_STEPS) if is_used else 0})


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
