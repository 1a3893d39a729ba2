"""A family's own fields, written as text: "depth=12 heads=6"."""

import ast
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from mvmoco_jax.models.backbone import Backbone

MAX_OPTION = 16_384


def own_fields(backbone: Backbone) -> list[str]:
    common = {each.name for each in fields(Backbone)}
    return [each.name for each in fields(backbone) if each.name not in common]


def write_options(options: Mapping[str, Any], standard: Backbone) -> str:
    """Those that differ from the standard network's."""
    changed = (name for name in options if options[name] != getattr(standard, name))
    return " ".join(f"{name}={str(options[name]).replace(' ', '')}" for name in changed)


def parse_options(text: str, standard: Backbone) -> dict[str, Any]:
    """Raises ValueError for a field that this backbone lacks, or a value of another kind."""
    own, options = own_fields(standard), {}
    for name, _, word in (option.partition("=") for option in text.split()):
        if name not in own:
            raise ValueError(f"{name!r} is none of this backbone's: {', '.join(own)}")
        usual = getattr(standard, name)
        try:
            options[name] = value = ast.literal_eval(word)
            numbers = value if isinstance(value, tuple) else [value]
            sound = type(value) is type(usual) and all(0 <= x <= MAX_OPTION for x in numbers)
        except (ValueError, SyntaxError, TypeError):
            sound = False
        if not sound:
            raise ValueError(f"{name} takes a value like {usual!r}, from 0 to {MAX_OPTION:,}")
    return options
