"""Settings as flat fields with dotted names, such as "model.width", which files and flags give."""

import ast
import difflib
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from numbers import Integral, Real
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from ml_collections import ConfigDict

from mvmoco_jax.config.schema import LABEL_SOURCES, Settings
from mvmoco_jax.config.setting import AUTO, Declaration
from mvmoco_jax.errors import UserError

Fields = dict[str, Any]

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    tuple: "numbers in brackets, such as (0.5, 1.0)",
}


class Field(NamedTuple):
    kind: type
    may_be_auto: bool
    declared: Declaration


def _schema(section: Any, prefix: str = "") -> dict[str, Field]:
    found: dict[str, Field] = {}
    for each in fields(section):
        if is_dataclass(each.type):
            found |= _schema(each.type, f"{prefix}{each.name}.")
            continue
        declared = each.metadata["declaration"]
        stays_auto = get_origin(each.type) in (Union, UnionType)
        kind: Any = get_args(each.type)[0] if stays_auto else each.type
        found[prefix + each.name] = Field(
            get_origin(kind) or kind, stays_auto or declared.auto, declared
        )
    return found


SCHEMA = _schema(Settings)


def flatten(config: Mapping[str, Any] | ConfigDict | Settings, prefix: str = "") -> Fields:
    flat: Fields = {}
    for name, value in (asdict(config) if isinstance(config, Settings) else config).items():
        if isinstance(value, Mapping | ConfigDict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def with_defaults(given: Fields) -> Fields:
    """Every field. Those that are given are checked for their names and types."""
    defaults = {name: field.declared.default for name, field in SCHEMA.items()}
    return defaults | {name: _typed(name, value) for name, value in given.items()}


def to_config(given: Fields) -> ConfigDict:
    """The form in which users edit them."""
    # `with_defaults` checks the types, and also takes a Path for text or a list for a tuple.
    return ConfigDict(_nested(with_defaults(given)), type_safe=False).lock()


def to_settings(given: Fields) -> Settings:
    """The form in which the rest of the package reads them."""
    flat = with_defaults(given)
    if undecided := automatic_fields(flat):
        raise ValueError(f"{undecided[0]} is still auto")
    nested = _nested(flat)
    sections: dict[str, Any] = {f.name: f.type for f in fields(Settings) if is_dataclass(f.type)}
    return Settings(**nested | {name: kind(**nested[name]) for name, kind in sections.items()})


def automatic_fields(flat: Fields) -> tuple[str, ...]:
    """Those that `automatic.py` has yet to choose."""
    return tuple(name for name in SCHEMA if SCHEMA[name].declared.auto and flat[name] == AUTO)


def training_fields(flat: Fields) -> Fields:
    """Those that affect training. The data counts through its fingerprint, not its address."""
    if flat["data.labels"] not in LABEL_SOURCES:
        flat = flat | {"data.labels": "a file"}
    return {name: flat[name] for name in sorted(flat) if not SCHEMA[name].declared.resumable}


def training_differences(old: Fields, new: Fields) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each field that differs and that affects training."""
    old, new = training_fields(old), training_fields(new)
    return {name: (was, new[name]) for name, was in old.items() if was != new[name]}


def check_limits(flat: Fields) -> None:
    for name, value in flat.items():
        field = SCHEMA[name]
        rule, left_open = field.declared.rule, field.may_be_auto and value == AUTO
        if rule and not left_open and not rule.holds(value):
            raise UserError(f"{name} must be {rule}; it is {value!r}.")
    for view in flat.get("augment.views", ()):
        check_limits(flatten(view, "augment."))


def parse_field(name: str, text: str) -> Any:
    """The value that a command line's text stands for."""
    kind = _field(name).kind
    if kind is str:
        return text
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text  # which `with_defaults` refuses, saying what it wants


def _nested(flat: Fields) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        section, _, last = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[last] = value
    return nested


def _field(name: str) -> Field:
    if name in SCHEMA:
        return SCHEMA[name]
    # Match on the last word too: "width" is far from "model.width" by spelling alone.
    word = name.rpartition(".")[2]
    nearest = max(
        SCHEMA, key=lambda known: _likeness(name, known) + _likeness(word, known.rpartition(".")[2])
    )
    raise UserError(f"Unknown config field {name!r}. Did you mean {nearest!r}?")


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()


def _typed(name: str, value: Any) -> Any:
    kind, may_be_auto, _ = _field(name)
    if name == "augment.views":
        return _typed_views(value)
    if name == "data.bands":
        return _typed_bands(value)
    if name == "data.range" and isinstance(value, tuple | list) and all(map(_is_pair, value)):
        value = [end for pair in value for end in pair]
    if kind is str and name.endswith("_column") and isinstance(value, Integral):
        return str(value)
    if may_be_auto and isinstance(value, str) and value == AUTO:
        return value
    if kind is tuple and isinstance(value, tuple | list) and all(map(_is_number, value)):
        return tuple(map(float, value))
    if kind is float and _is_number(value):
        return float(value)
    if kind is int and _is_number(value) and isinstance(value, Integral):
        return int(value)
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if kind is bool and isinstance(value, bool):
        return value
    raise UserError(f"{name} must be {_KINDS[kind]}, not {value!r}.")


def _typed_bands(value: Any) -> tuple[int, ...]:
    bands = value if isinstance(value, tuple | list) else [value]
    if not all(_is_number(band) and isinstance(band, Integral) for band in bands):
        raise UserError(f"data.bands must be band numbers from 1, such as 4,3,2, not {value!r}.")
    return tuple(map(int, bands))


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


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
    is_real: bool = isinstance(value, Real) and not isinstance(value, bool)
    # `math.isfinite` would overflow on an integer of 400 digits.
    return is_real and bool(abs(value) <= sys.float_info.max)
