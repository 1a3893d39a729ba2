"""`config.json`: all that is needed, beside a checkpoint, to continue or use a run."""

import json
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Self

from ml_collections import ConfigDict

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.defaults import AUTO
from mvmoco_jax.config.fields import flatten, from_fields, training_differences
from mvmoco_jax.errors import UserError

FORMAT_VERSION = 1
_LIBRARIES = ("mvmoco", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


@dataclass(frozen=True)
class DataRecord:
    name: str
    images: int  # for training
    fingerprint: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    value_range: tuple[float, float] | None = None  # of images with more than 8 bits


@dataclass(frozen=True)
class RunRecord:
    config: ConfigDict
    data: DataRecord
    chosen: tuple[str, ...] = ()  # the fields that were "auto"

    @property
    def requested(self) -> ConfigDict:
        """The config as it was given."""
        return from_fields(flatten(self.config) | dict.fromkeys(self.chosen, AUTO))

    @property
    def inputs(self) -> InputFormat:
        return InputFormat(self.config.data.image_size, self.data.mean, self.data.std)

    def differences(self, new: Self) -> list[str]:
        """What keeps `new` from continuing this run."""
        found = [
            f"{name} is {before!r} there and {after!r} here"
            for name, (before, after) in training_differences(self.config, new.config).items()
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
            "config": self.config.to_dict(),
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
            data = stored["data"]
            data |= {name: tuple(value) for name, value in data.items() if type(value) is list}
            config = from_fields(flatten(stored["config"]))
            return cls(config, DataRecord(**data), tuple(stored["chosen"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{origin} is damaged, or was not written by mvmoco. Choose another workdir."
            ) from error
