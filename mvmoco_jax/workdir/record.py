"""`config.json`: all that is needed, beside a checkpoint, to continue or use a run."""

import json
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Self

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.config.fields import (
    SCHEMA,
    Fields,
    check_limits,
    flatten,
    to_settings,
    training_differences,
    with_defaults,
)
from mvmoco_jax.config.migrations import migrate, migrate_chosen, migrate_data
from mvmoco_jax.config.schema import DataSettings, Settings
from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.decoding.bands import Reading, ValueRange, pairs
from mvmoco_jax.data.threads import usable_cores
from mvmoco_jax.errors import UserError
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.optim.schedules import RunLength

FORMAT_VERSION = 2
_LIBRARIES = ("mvmoco", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def read_options(data: DataSettings) -> ReadOptions:
    """Those of a new run."""
    columns, reading = (
        (data.image_column, data.label_column),
        Reading(data.bands, 0, pairs(data.range)),
    )
    return ReadOptions(data.stored_size, data.labels, *columns, usable_cores(data.workers), reading)


@dataclass(frozen=True)
class DataRecord:
    name: str
    images: int  # for training
    fingerprint: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    ranges: tuple[ValueRange, ...] = ()  # of images with more than 8 bits
    reading: int = Reading().version  # of the rules by which files become images and labels
    start_size: int | None = None  # that the starting weights are made for


@dataclass(frozen=True)
class RunRecord:
    settings: Settings
    data: DataRecord
    chosen: tuple[str, ...] = ()  # the fields that were "auto"

    @property
    def requested(self) -> Fields:
        """The config as it was given."""
        return flatten(self.settings) | dict.fromkeys(self.chosen, AUTO)

    @property
    def inputs(self) -> InputFormat:
        data, own = self.settings.data, self.data
        return InputFormat(data.image_size, own.mean, own.std, bands=data.bands, ranges=own.ranges)

    @property
    def encoder_inputs(self) -> InputFormat:
        return self.inputs._replace(
            size=self.settings.encoder.size, crop=self.settings.encoder.crop
        )

    @property
    def start_inputs(self) -> InputFormat:
        """The starting weights are never held back by a smaller size than their own."""
        size = max(self.settings.encoder.size, self.data.start_size or 0)
        return self.encoder_inputs._replace(size=size)

    @property
    def backbone(self) -> Backbone:
        return build_backbone(self.settings)

    @property
    def length(self) -> RunLength:
        return RunLength.of(self.settings.epochs, self.data.images, self.settings.batch_size)

    @property
    def read_options(self) -> ReadOptions:
        """Those with which images look as they did in training."""
        data, own = self.settings.data, self.data
        reading = Reading(data.bands, len(own.mean), own.ranges, own.reading)
        options = read_options(data)
        return options._replace(workers=usable_cores(), reading=reading, format1=own.reading == 1)

    def is_start(self, step: int | None) -> bool:
        """Whether this step, or with None the newest, is the starting weights."""
        return step == 0 or (step is None and self.length.total_steps == 0)

    def differences(self, new: Self) -> list[str]:
        """What keeps `new` from continuing this run."""
        changed = training_differences(flatten(self.settings), flatten(new.settings))
        found = [
            f"{name} is {before!r} there and {after!r} here"
            for name, (before, after) in changed.items()
        ]
        if self.data.fingerprint != new.data.fingerprint:
            there, here = (
                f"{data.name} ({data.images:,} images, fingerprint {data.fingerprint[:8]})"
                for data in (self.data, new.data)
            )
            found.append(f"the data differs, being {there} there and {here} here")
        return found

    def to_json(self) -> str:
        installed = (next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES)
        stored = {
            "format_version": FORMAT_VERSION,
            "config": asdict(self.settings),
            "chosen": self.chosen,
            "data": asdict(self.data),
            "versions": {library.name: library.version for library in installed if library},
        }
        return json.dumps(stored, indent=2) + "\n"

    @classmethod
    def from_json(cls, content: bytes, origin: str) -> Self:
        try:
            stored = json.loads(content)
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{origin} has format {stored['format_version']}, and this mvmoco reads "
                    f"format {FORMAT_VERSION}. Upgrade mvmoco."
                )
            data = migrate_data(stored["data"])
            data["ranges"] = list(map(tuple, data["ranges"]))
            data |= {name: tuple(value) for name, value in data.items() if type(value) is list}
            migrated = migrate(flatten(stored["config"]))
            fields = with_defaults(migrated)
            if fields.keys() != migrated.keys():  # today's default may not be what it trained with
                raise KeyError(fields.keys() - migrated.keys())
            for name in ("model.backbone", "method.objective"):
                if (rule := SCHEMA[name].declared.rule) and not rule.holds(fields[name]):
                    raise UserError(
                        f"{name} must be {rule}; in {origin} it is {fields[name]!r}.\nIf you trust "
                        "the file that registers that, add --import FILE.py, or import it."
                    )
            # Names must be known ones. Sizes may be beyond a limit that came after the run.
            check_limits({name: value for name, value in fields.items() if type(value) is str})
            settings = to_settings(fields)
            return cls(
                settings,
                DataRecord(**data),
                migrate_chosen(flatten(stored["config"]), stored["chosen"]),
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{origin} is damaged, or was not written by mvmoco. Choose another workdir."
            ) from error
