"""Everything that a run needs, found and checked before anything is written or compiled."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from mvmoco_jax.config import automatic
from mvmoco_jax.config.defaults import AUTO
from mvmoco_jax.config.fields import AUTOMATIC, flatten, from_fields
from mvmoco_jax.config.validation import validate, validate_size
from mvmoco_jax.data import resident
from mvmoco_jax.data.dataset import Dataset, Reading, usable_cores
from mvmoco_jax.data.sources import absolute, load_dataset
from mvmoco_jax.errors import UserError
from mvmoco_jax.models.network import BACKBONES
from mvmoco_jax.models.weights import Weights
from mvmoco_jax.runtime import hosts
from mvmoco_jax.runtime.devices import Devices
from mvmoco_jax.runtime.record import DataRecord, RunRecord
from mvmoco_jax.runtime.workdir import START, Workdir
from mvmoco_jax.weights.sources import absolute_name, load_weights, starting_weights


class Prepared(NamedTuple):
    record: RunRecord
    dataset: Dataset
    start: Weights | None


@hosts.one_voice()
@hosts.together()
def prepare(config: ConfigDict, workdir: Workdir | None = None) -> Prepared:
    """A `workdir` that holds this run supplies the starting weights, whose source may be gone."""
    config, devices = from_fields(flatten(config)), Devices().count
    config.data.path = absolute(config.data.path)
    config.model.weights = absolute_name(config.model.weights)
    chosen = tuple(name for name in AUTOMATIC if flatten(config)[name] == AUTO)
    validate(config, devices)
    start = _weights(config.model.weights, workdir)
    config = automatic.before_data(config, start and start.architecture())
    if start:
        _check_fit(start, config)

    reading = Reading(
        config.data.stored_size, config.data.labels, usable_cores(config.data.workers)
    )
    dataset = load_dataset(config.data.path, config.data.name, reading)
    dataset = dataset.for_validation(config.data.holdout)
    pictures = dataset.train.images
    side = None if pictures.sizes is None else int(np.median(pictures.sizes.min(axis=1)))
    config = automatic.with_data(
        config, len(pictures), side, lambda size: resident.fits(pictures, size)
    )
    validate_size(config, len(pictures))
    validate(config, devices)
    if config.data.loader == "resident" and pictures.sizes is None:
        raise UserError(f"The sizes of {dataset.name}'s images vary. Set data.loader=streaming.")

    mean, std = (start.mean, start.std) if start else dataset.statistics()
    data = DataRecord(
        dataset.name, len(pictures), dataset.fingerprint, mean, std, dataset.value_range
    )
    return Prepared(RunRecord(config, data, chosen), dataset, start)


def _weights(name: str, workdir: Workdir | None) -> Weights | None:
    has_copy = workdir and workdir.holds_run() and START in workdir.storage.names()
    if workdir and has_copy and workdir.record().config.model.weights == name:
        return starting_weights(workdir)
    return load_weights(name) if name else None


def _check_fit(start: Weights, config: ConfigDict) -> None:
    model = config.model
    backbone = BACKBONES[model.backbone](width=model.width, stem=model.stem)
    example = jnp.zeros((2, 32, 32, 3))
    try:
        start.variables(jax.eval_shape(lambda: backbone.init(jax.random.key(0), example, True)))
    except ValueError as error:
        nearest = " ".join(f"{name}={value}" for name, value in start.architecture().items())
        raise UserError(
            f"The tensors of {model.weights} do not fit {model.backbone} of width {model.width} "
            f"with the {model.stem} stem: {error}.\nThey are nearest to {nearest}."
        ) from None
