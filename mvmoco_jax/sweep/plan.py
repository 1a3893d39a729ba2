"""What a sweep asks for, and the configs that this makes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple, Self

from ml_collections import ConfigDict

from mvmoco_jax.config.fields import Fields, flatten, parse_field, to_config, with_defaults
from mvmoco_jax.config.files import SHIPPED, find_file, load_config, locate, running
from mvmoco_jax.errors import UserError, brief
from mvmoco_jax.evaluate.protocols import PROTOCOLS, QUICK

MOST_RUNS = 10_000


class Cell(NamedTuple):
    labels: tuple[str, ...]  # its place on each axis
    fields: Fields


@dataclass(frozen=True)
class Sweep:
    """Every combination of the `grid`'s axes, for each seed.

    An axis is a field with a list of its values, or any name with the fields for each of its
    labels. There, a value may be a function of the config. "preset" counts as a field.
    """

    config: str
    grid: Mapping[str, Sequence[Any] | Mapping[str, Fields]] = field(default_factory=dict)
    fields: Fields = field(default_factory=dict)  # of all cells
    seeds: int = 1
    protocol: str = QUICK

    def on(self, config: str) -> Self:
        """The same experiment with another config, whose size the protocol may not suit."""
        preset = locate(config)[1] or locate(self.config)[1]
        return replace(self, config=f"{locate(config)[0]}:{preset}", protocol=QUICK)

    def with_axis(self, name: str, words: Sequence[str]) -> Self:
        """Sets a field's values from a command line, or picks some of an axis's labels."""
        axis = self.grid.get(name)
        if not isinstance(axis, Mapping):
            axis = {word: {name: parse_field(name, word)} for word in words}
        if unknown := [word for word in words if word not in axis]:
            raise UserError(f"{name} has no {unknown[0]!r}. It has: {'; '.join(axis)}.")
        return replace(self, grid={**self.grid, name: {word: axis[word] for word in words}})

    def cells(self, overrides: Fields) -> list[Cell]:
        """Refuses here what would be wrong for all of them."""
        axes = [_labelled(name, axis) for name, axis in self.grid.items()]
        self._check(math.prod(map(len, axes)))
        cells = []
        for choice in product(*(axis.items() for axis in axes)):
            own = {name: value for _, fields in choice for name, value in fields.items()}
            if "seed" in own:
                raise UserError("The seed is no axis. Give the number of seeds with --seeds.")
            if both := [name for name in own if name in overrides and not callable(own[name])]:
                raise UserError(f"The sweep varies {both[0]}. Choose its values with --grid.")
            if (self.fields | overrides | own).get("minutes"):
                raise UserError(
                    "A sweep's runs are named by their length. Give epochs, not minutes."
                )
            cells.append(Cell(tuple(label for label, _ in choice), self._fields(overrides, own)))
        return cells

    def _check(self, cells: int) -> None:
        if self.protocol not in (QUICK, *PROTOCOLS):
            raise UserError(f"The protocol must be one of {', '.join([QUICK, *PROTOCOLS])}.")
        if type(self.seeds) is not int or not 1 <= cells * self.seeds <= MOST_RUNS:
            raise UserError(
                f"A sweep has 1 to {MOST_RUNS:,} runs, not {cells:,} cells of {self.seeds!r} seeds."
            )

    def _fields(self, overrides: Fields, own: Fields) -> Fields:
        path, preset = locate(self.config)
        shared = self.fields | overrides
        base = load_config(f"{path}:{(shared | own).get('preset', preset)}")
        base = to_config(flatten(base) | shared)
        return with_defaults(flatten(base) | {name: _value(name, own[name], base) for name in own})


def _value(name: str, value: Any, config: ConfigDict) -> Any:
    try:
        return value(config) if callable(value) else value
    except Exception as error:
        raise UserError(
            f"The sweep cannot work out {name} from this config ({brief(error)}). "
            "A field that it reads must exist, and not be auto."
        ) from error


def _labelled(name: str, axis: Any) -> dict[str, Fields]:
    if isinstance(axis, Mapping) and all(isinstance(each, Mapping) for each in axis.values()):
        return {str(label): flatten(fields) for label, fields in axis.items()}
    if isinstance(axis, list | tuple | range):
        if axis[MOST_RUNS:]:
            raise UserError(
                f"A sweep has 1 to {MOST_RUNS:,} runs, and {name} alone has more values."
            )
        return {str(value): {name: value} for value in axis}
    raise UserError(f"The axis {name} must be a list of values, or give the fields of each label.")


def load_sweep(name: str) -> Sweep:
    """A shipped sweep by its name, or any other by its path."""
    folder = SHIPPED / "sweeps"
    if path := find_file(name, folder):
        with running(path) as names:
            sweep = names.get("SWEEP")
        if not isinstance(sweep, Sweep):
            raise UserError(f"{path} must define SWEEP, a mvmoco_jax.sweep.Sweep.")
        return sweep
    shipped = ", ".join(sorted(path.stem for path in folder.glob("*.py")))
    raise UserError(f"No sweep {name!r}. Give the path of a file, or one of: {shipped}.")
