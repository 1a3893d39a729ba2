"""Everything that a run needs, found and checked before anything is written or compiled."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mvmoco_jax.config.automatic import resolve
from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.config.fields import Fields, automatic_fields, check_limits, flatten, with_defaults
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.config.validation import validate, validate_length
from mvmoco_jax.data.dataset import Dataset, ReadOptions
from mvmoco_jax.data.loaders import resident
from mvmoco_jax.data.sources import absolute, load_dataset
from mvmoco_jax.data.threads import usable_cores
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.errors import UserError
from mvmoco_jax.interop.sources import absolute_name, load_weights, starting_weights
from mvmoco_jax.interop.weights import Weights
from mvmoco_jax.models.families import recognise
from mvmoco_jax.workdir.record import DataRecord, RunRecord
from mvmoco_jax.workdir.workdir import START, Workdir


class Prepared(NamedTuple):
    record: RunRecord
    dataset: Dataset
    start: Weights | None


@hosts.quiet_unless_primary()
@hosts.shared_errors()
def prepare(given: Fields, workdir: Workdir | None = None) -> Prepared:
    """A `workdir` that holds this run supplies the starting weights, whose source may be gone."""
    fields, devices = with_defaults(given), Devices().count
    fields["data.path"] = absolute(fields["data.path"])
    fields["model.weights"] = absolute_name(fields["model.weights"])
    stored = flatten(workdir.record().settings) if workdir and workdir.holds_run() else {}
    # A stored run goes on, even beyond a limit that came after it.
    check_limits({name: value for name, value in fields.items() if value != stored.get(name)})
    start = _weights(fields["model.weights"], workdir, stored.get("model.weights"))
    architecture = recognise(start.tensors) if start else None

    # Reading the data may take an hour, so what would be wrong for any data is refused first.
    provisional = resolve(fields, images=1_000_000, architecture=architecture)
    validate(provisional, devices)
    if start:
        _check_fit(start, provisional)

    data = provisional.data
    options = ReadOptions(data.stored_size, data.labels, usable_cores(data.workers))
    dataset = load_dataset(data.path, data.name, options).for_validation(data.holdout)
    images = dataset.train.images
    side = None if images.sizes is None else int(np.median(images.sizes.min(axis=1)))
    settings = resolve(
        fields, len(images), side, lambda size: resident.fits(images, size), architecture
    )
    validate_length(settings, len(images))
    validate(settings, devices)
    if settings.data.loader == "resident" and images.sizes is None:
        raise UserError(f"The sizes of {dataset.name}'s images vary. Set data.loader=streaming.")

    mean, std = (start.mean, start.std) if start else dataset.statistics()
    measured = DataRecord(
        dataset.name, len(images), dataset.fingerprint, mean, std, dataset.value_range
    )
    return Prepared(RunRecord(settings, measured, automatic_fields(fields)), dataset, start)


def _weights(name: str, workdir: Workdir | None, stored_name: str | None) -> Weights | None:
    if not name:
        return None
    has_copy = workdir and name == stored_name and START in workdir.storage.names()
    # Until the run has trained, a file may have been mended since it was copied.
    if workdir and has_copy and (workdir.has_trained() or not Path(name).exists()):
        return starting_weights(workdir)
    return load_weights(name)


def _check_fit(start: Weights, settings: Settings) -> None:
    model = settings.model
    try:
        start.variables(build_backbone(settings))
    except ValueError as error:
        nearest = recognise(start.tensors)
        values = nearest and " ".join(f"{name}={value}" for name, value in nearest.fields().items())
        raise UserError(
            f"The tensors of {model.weights} do not fit {model.backbone} of width {model.width} "
            f"with the {model.stem} stem: {error}.\n"
            + (f"They are nearest to {values}." if values else "They are of no known backbone.")
        ) from None
