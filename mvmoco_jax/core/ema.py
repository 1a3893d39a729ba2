"""The targets: exponential moving averages of the online network."""

from typing import Any

import jax
import optax

Params = dict[str, Any]


def followed(params: Params) -> Params:
    """The part of the online network that a target has too."""
    return {name: part for name, part in params.items() if name != "predictor"}


def move_targets(
    targets: tuple[Params, ...], online: Params, momentum: jax.typing.ArrayLike
) -> tuple[Params, ...]:
    """θ_i ← m θ_i + (1 - m) θ_(i-1), where θ_0 is online and θ_(i-1) has already moved."""
    moved: list[Any] = [followed(online)]
    for target in targets:
        moved.append(optax.incremental_update(moved[-1], target, step_size=1 - momentum))
    return tuple(moved[1:])
