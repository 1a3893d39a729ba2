"""Everything that a run needs, found and checked before anything is written or compiled."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mvmoco_jax.config.automatic import Pretrained, resolve
from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.config.fields import (
    Fields,
    automatic_fields,
    check_limits,
    flatten,
    training_differences,
    with_defaults,
)
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.config.validation import validate, validate_length, validate_size
from mvmoco_jax.data.dataset import Dataset, ReadOptions
from mvmoco_jax.data.holdout import for_validation
from mvmoco_jax.data.loaders import resident
from mvmoco_jax.data.sources import absolute, absolute_labels, load_dataset, require_source
from mvmoco_jax.data.statistics import mean_and_deviation, refuse_if_blank
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.errors import UserError
from mvmoco_jax.interop.sources import (
    absolute_name,
    fitted_variables,
    load_weights,
    model_of,
    starting_weights,
)
from mvmoco_jax.interop.weights import Weights
from mvmoco_jax.models.families import family_of
from mvmoco_jax.models.family import Architecture
from mvmoco_jax.monitoring.trackers import require_trackers
from mvmoco_jax.workdir.image_index import WorkdirIndex
from mvmoco_jax.workdir.record import DataRecord, RunRecord, read_options
from mvmoco_jax.workdir.workdir import START, Workdir

_TEACHER_FIELDS = ("method.teacher", "method.teacher_size", "method.teacher_features")


class Prepared(NamedTuple):
    record: RunRecord
    dataset: Dataset
    start: Weights | None
    # While `minutes` has yet to decide the length: the record for so many epochs.
    with_epochs: Callable[[int], RunRecord] | None = None


@hosts.quiet_unless_primary()
@hosts.shared_errors()
def prepare(given: Fields, workdir: Workdir | None = None) -> Prepared:
    """A `workdir` that holds this run supplies its choices, and the starting weights."""
    fields = with_defaults(given)
    fields["data.path"] = absolute(fields["data.path"])
    fields["data.labels"] = absolute_labels(fields["data.labels"])
    for name in ("model.weights", "method.teacher"):
        fields[name] = absolute_name(fields[name])
    stored = flatten(workdir.record().settings) if workdir and workdir.holds_run() else {}
    # A stored run goes on, even beyond a limit that came after it.
    check_limits({name: value for name, value in fields.items() if value != stored.get(name)})
    require_source(fields["data.path"], fields["data.name"])
    require_trackers(fields)
    trained = workdir.record() if workdir and stored and workdir.has_trained() else None
    timed = fields | {"epochs": AUTO}
    if fields["minutes"] and (not trained or _stored_choices(timed, workdir)):
        fields = timed
    chosen = automatic_fields(fields)
    fields |= _stored_choices(fields, workdir)
    start = _weights(fields["model.weights"], workdir, stored.get("model.weights"))
    teacher = _teacher(fields, workdir, stored)
    known: dict[str, Any] = {
        "devices": Devices().count,
        "start": start and Pretrained(start.architecture, start.size),
        "teacher": teacher and Pretrained(teacher.architecture, teacher.size),
    }

    # Reading the data may take an hour, so what would be wrong for any data is refused first.
    provisional = resolve(fields, images=1_000_000, side=None, fits=lambda _: True, **known)
    if start:
        _check_start(start, provisional)
    validate(provisional, Devices.for_batch(provisional.batch_size).count)
    if teacher:
        _check_teacher(teacher, provisional)

    data = provisional.data
    options = _read_options(provisional, trained, [each for each in (start, teacher) if each])
    options = options._replace(shared=WorkdirIndex.where_useful(workdir, data.path))
    dataset = for_validation(load_dataset(data.path, data.name, options), data.holdout)
    dataset = dataset if trained else refuse_if_blank(dataset)
    images = dataset.train.images
    side = None if images.sizes is None else int(np.median(images.sizes.min(axis=1)))

    def settle(fields: Fields) -> Settings:
        return resolve(fields, len(images), side, partial(resident.fits, images), **known)

    settings = settle(fields)
    validate_length(settings, len(images))
    validate(settings, Devices.for_batch(settings.batch_size).count)
    if settings.data.loader == "resident" and images.sizes is None:
        raise UserError(f"The sizes of {dataset.name}'s images vary. Set data.loader=streaming.")

    mean, std = (start.mean, start.std) if start else mean_and_deviation(dataset)
    facts, reading = (dataset.name, len(images), dataset.fingerprint, mean, std), dataset.reading
    measured = DataRecord(*facts, reading.ranges, reading.version, start.size if start else None)

    def with_epochs(epochs: int) -> RunRecord:
        validate_length(timed := settle(fields | {"epochs": epochs}), len(images))
        return RunRecord(timed, measured, chosen)

    is_open = fields["minutes"] and fields["epochs"] == AUTO
    return Prepared(
        RunRecord(settings, measured, chosen), dataset, start, with_epochs if is_open else None
    )


def prepare_and_place(
    given: Fields, place: Callable[[RunRecord], Workdir]
) -> tuple[Prepared, Workdir]:
    """For a run whose workdir follows from its settings. One that is there keeps its choices."""
    prepared = prepare(given)
    workdir = place(prepared.record)
    new, stored = prepared.record, workdir.record() if workdir.holds_run() else prepared.record
    differs = (stored.settings, stored.read_options) != (new.settings, new.read_options)
    return prepare(given, workdir) if any(hosts.gather(differs)) else prepared, workdir


def _stored_choices(fields: Fields, workdir: Workdir | None) -> Fields:
    """A run that has trained keeps what it chose, whatever a later release would choose."""
    if not (workdir and workdir.holds_run() and workdir.has_trained()):
        return {}
    record = workdir.record()
    if training_differences(record.requested, fields):
        return {}
    stored = flatten(record.settings)
    return {name: stored[name] for name in automatic_fields(fields) if name in record.chosen}


def _read_options(
    settings: Settings, trained: RunRecord | None, models: list[Weights]
) -> ReadOptions:
    """A run that has trained keeps its reading. Pretrained models decide the channels."""
    options = read_options(settings.data)
    if trained and read_options(trained.settings.data).reading == options.reading:
        stored = trained.read_options
        return options._replace(reading=stored.reading, format1=stored.format1)
    channels = {len(model.mean) for model in models} or {0}
    if len(channels) > 1:
        raise UserError("model.weights and method.teacher take different numbers of bands.")
    return options._replace(reading=options.reading._replace(channels=channels.pop()))


def _weights(name: str, workdir: Workdir | None, stored_name: str | None) -> Weights | None:
    if not name:
        return None
    has_copy = workdir and name == stored_name and START in workdir.storage.names()
    # Until the run has trained, a file may have been mended since it was copied.
    if workdir and has_copy and (workdir.has_trained() or not Path(name).exists()):
        return starting_weights(workdir)
    return load_weights(name)


def _teacher(fields: Fields, workdir: Workdir | None, stored: Fields) -> Weights | None:
    """None too for a run that has trained, which has its keys. The teacher may be gone."""
    is_stored = all(fields[name] == stored.get(name) for name in _TEACHER_FIELDS)
    if not fields["method.teacher"] or (is_stored and workdir and workdir.has_trained()):
        return None
    return load_weights(fields["method.teacher"])


def _check_start(start: Weights, settings: Settings) -> None:
    model, backbone = settings.model, build_backbone(settings)
    family_of(model.backbone).check(backbone)
    wanted = Architecture(model.backbone, model.width, model.stem, model.options)
    fitted_variables(start, model.weights, backbone, wanted)


def _check_teacher(teacher: Weights, settings: Settings) -> None:
    method = settings.method
    backbone = model_of(teacher, method.teacher).backbone
    validate_size(backbone, method.teacher_size, "method.teacher_size")
    if method.teacher_features > backbone.features:
        raise UserError(f"method.teacher_features is more than the teacher's {backbone.features}.")
