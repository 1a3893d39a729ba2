"""A config as flat fields with dotted names, such as "model.width"."""

import ast
import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Integral, Real
from typing import Any

from ml_collections import ConfigDict

from mvmoco_jax.augment.recipes import Recipe
from mvmoco_jax.config.defaults import AUTO, defaults
from mvmoco_jax.errors import UserError

Fields = dict[str, Any]

# These may change between resumes. The data counts through its fingerprint, not its address.
_BESIDE_TRAINING = (
    "log_every_steps",
    "data.path",
    "data.name",
    "data.workers",
    "model.remat",
    "checkpoint.",
    "eval.",
    "profile.",
)
# These may be "auto", and are then chosen in `automatic.py`.
AUTOMATIC = (
    "epochs",
    "batch_size",
    "data.image_size",
    "data.stored_size",
    "data.loader",
    "model.backbone",
    "model.width",
    "model.stem",
    "model.bn_groups",
    "method.queue_size",
    "method.momentum",
    "optimizer.name",
    "optimizer.learning_rate",
    "optimizer.weight_decay",
)
_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def flatten(config: Mapping[str, Any] | ConfigDict, prefix: str = "") -> Fields:
    fields: Fields = {}
    for name, value in config.items():
        if isinstance(value, Mapping | ConfigDict):
            fields |= flatten(value, f"{prefix}{name}.")
        else:
            fields[f"{prefix}{name}"] = value
    return fields


# A value of each field's type.
_DEFAULTS = flatten(defaults()) | flatten(asdict(Recipe()), "augment.") | {"data.stored_size": 64}
MAY_BE_AUTO = {*AUTOMATIC, *(name for name, value in flatten(defaults()).items() if value == AUTO)}


def from_fields(fields: Fields) -> ConfigDict:
    """The defaults with these fields changed, each checked for its name and type."""
    config = defaults()
    config.update_from_flattened_dict({name: _typed(name, fields[name]) for name in fields})
    return config


def parse_field(name: str, text: str) -> Any:
    """The value that a command line's text stands for."""
    default = _default(name)
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text  # which `from_fields` refuses, saying what it wants


def training_differences(old: ConfigDict, new: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each field that differs and that affects training."""
    before, after = flatten(old), flatten(new)
    return {
        name: (before[name], after[name])
        for name in before
        if before[name] != after[name] and not name.startswith(_BESIDE_TRAINING)
    }


def _default(name: str) -> Any:
    if name in _DEFAULTS:
        return _DEFAULTS[name]
    # Match on the last word too: "width" is far from "model.width" by spelling alone.
    word = name.rpartition(".")[2]
    nearest = max(
        _DEFAULTS,
        key=lambda known: _likeness(name, known) + _likeness(word, known.rpartition(".")[2]),
    )
    raise UserError(f"Unknown config field {name!r}. Did you mean {nearest!r}?")


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()


def _typed(name: str, value: Any) -> Any:
    default = _default(name)
    if name == "augment.views":
        return _typed_views(value)
    if isinstance(value, str) and value == AUTO and name in MAY_BE_AUTO:
        return value
    if isinstance(default, tuple):
        if isinstance(value, tuple | list) and all(map(_is_number, value)):
            return tuple(map(float, value))
        raise UserError(f"{name} must be numbers in brackets, such as {default}, not {value!r}.")
    if isinstance(default, float) and _is_number(value):
        return float(value)
    if type(default) is int and _is_number(value) and isinstance(value, Integral):
        return int(value)
    if isinstance(default, str) and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(default, bool) and isinstance(value, bool):
        return value
    raise UserError(f"{name} must be {_KINDS[type(default)]}, not {value!r}.")


def _typed_views(views: Any) -> tuple[Fields, ...]:
    if not isinstance(views, tuple | list) or not all(
        isinstance(view, Mapping | ConfigDict) and "views" not in view for view in views
    ):
        raise UserError(
            "augment.views must list each view's changes to the recipe, such as "
            f"[{{'blur': 1.0}}, {{'solarize': 0.2}}], not {views!r}."
        )
    return tuple({name: _typed(f"augment.{name}", view[name]) for name in view} for view in views)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
