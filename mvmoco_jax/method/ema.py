"""Targets that are exponential moving averages of the online network."""

from typing import Any

import jax
import optax

from mvmoco_jax.method.method import Encoded
from mvmoco_jax.method.state import Frozen, Params, State
from mvmoco_jax.models.network import Network


def followed(params: Params) -> Params:
    """The part of the online network that a target has too."""
    return {name: part for name, part in params.items() if name in ("backbone", "projector")}


def move_targets(
    targets: tuple[Params, ...], online: Params, momentum: jax.typing.ArrayLike
) -> tuple[Params, ...]:
    """θ_i ← m θ_i + (1 - m) θ_(i-1), where θ_0 is online and θ_(i-1) has already moved."""
    moved: list[Any] = [followed(online)]
    for target in targets:
        moved.append(optax.incremental_update(moved[-1], target, step_size=1 - momentum))
    return tuple(moved[1:])


def ema_keys(
    network: Network, copy: int, state: State, frozen: Frozen, view: jax.Array, ids: jax.Array
) -> Encoded:
    """With its first two arguments bound, the `Target.encode` of that EMA copy."""
    variables = state.variables(frozen, state.targets[copy])
    projected: Any = network.apply(variables, view, method=Network.project)
    return Encoded(*projected)
