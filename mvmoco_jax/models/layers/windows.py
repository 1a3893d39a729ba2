"""A small matrix times each window along one axis, and the transpose of that.

Barriers make each a single pass over memory. Fused with a neighbour, XLA would compute that
neighbour again for every tap.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike


class Windows(NamedTuple):
    matrix: np.ndarray  # [outputs, pixels of a window]
    stride: int
    margin: int  # the zeros before the first pixel


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def gather(
    x: jax.Array, windows: Windows, axis: int, place: int, dtype: DTypeLike = jnp.float32
) -> jax.Array:
    """From `[windows, stride]` at `axis` to `[windows]`, with the matrix's outputs at `place`."""
    x, total = jax.lax.optimization_barrier(x), jnp.zeros(())
    for pixel, weights in enumerate(windows.matrix.T):
        ahead, phase = divmod(pixel - windows.margin, windows.stride)
        tap = _shift(jax.lax.index_in_dim(x, phase, axis + 1, keepdims=False), axis, ahead)
        total += _outer(tap, weights, place)
    result: jax.Array = jax.lax.optimization_barrier(total.astype(dtype))
    return result


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def scatter(x: jax.Array, windows: Windows, axis: int, place: int) -> jax.Array:
    """From the matrix's outputs back to pixels, added up where windows overlap."""
    x, total = jax.lax.optimization_barrier(x), jnp.zeros(())
    ahead, phase = np.divmod(np.arange(windows.matrix.shape[1]) - windows.margin, windows.stride)
    for output, row in enumerate(windows.matrix):
        tap = jax.lax.index_in_dim(x, output, place, keepdims=False)
        for offset in np.unique(ahead[row != 0]).tolist():
            weights = np.zeros(windows.stride, np.float32)
            weights[phase[ahead == offset]] = row[ahead == offset]
            total += _outer(_shift(tap, axis, -offset), weights, axis + 1)
    result: jax.Array = jax.lax.optimization_barrier(total)
    return result


gather.defvjp(lambda *a: (gather(*a), None), lambda *a: (scatter(a[-1], *a[:3]),))
scatter.defvjp(lambda *a: (scatter(*a), None), lambda *a: (gather(a[-1], *a[:3]),))


def _shift(x: jax.Array, axis: int, ahead: int) -> jax.Array:
    """Entry `i + ahead` in place of entry `i`, and zero beyond the ends."""
    if abs(ahead) >= x.shape[axis]:
        return jnp.zeros_like(x)
    return jax.lax.pad(
        x, 0.0, [(-ahead, ahead, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    )


def _outer(x: jax.Array, weights: np.ndarray, place: int) -> jax.Array:
    """`x` times each weight, along a new axis."""
    return jnp.expand_dims(x, place) * weights.reshape(-1, *[1] * (x.ndim - place))
