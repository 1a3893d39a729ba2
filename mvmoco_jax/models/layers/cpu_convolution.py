"""Convolution for CPUs, as matrix products. XLA's own is slow there, above all its gradients.

A 3 x 3 layer uses Winograd's algorithm (Lavin and Gray, 2016), which needs a quarter of the
multiplications. Any other layer is its unfolded windows times its kernel. All is float32.
"""

from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Where Winograd's algorithm evaluates its polynomials. These round less than 0, ±1, ±2.
_POINTS = {1: (1, -1), 2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}
_FEWEST_CHANNELS = 8  # below this, its transforms cost more than they save
_LEAST_WORK = 5_000_000  # multiplications; a smaller layer saves less than it takes to compile


class Windows(NamedTuple):
    """Windows that slide along one axis, each multiplied by `matrix`."""

    matrix: np.ndarray  # [outputs, pixels of a window]
    stride: int
    margin: int  # the zeros before the first pixel


def pays_off(x: jax.Array, kernel: jax.Array) -> bool:
    return x.size // x.shape[-1] * kernel.size >= _LEAST_WORK


@partial(jax.jit, static_argnames="stride")
def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`[images, height, width, inputs]` by `[size, size, inputs, outputs]`, padded by size // 2."""
    size, (_, height, width, channels) = len(kernel), x.shape
    winograd = size == 3 and stride == 1 and channels >= _FEWEST_CHANNELS
    tile = height if height < 3 else 4
    layer, step = (_winograd, tile) if winograd else (_unfolded, stride)
    padded = jnp.pad(x, [(0, 0), (0, -height % step), (0, -width % step), (0, 0)])
    y = layer(padded.astype(jnp.float32), kernel.astype(jnp.float32), step)
    return y[:, : -(-height // stride), : -(-width // stride)].astype(x.dtype)


def _unfolded(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    size, (count, height, width, channels) = len(kernel), x.shape
    rows, columns = height // stride, width // stride
    if size == 1:
        x = x[:, ::stride, ::stride]
    else:
        taps = Windows(np.eye(size, dtype=np.float32), stride, margin=size // 2)
        x = _gather(x.reshape(-1, columns, stride, channels), taps, 1, 2)
        x = _gather(x.reshape(count, rows, stride, columns, -1), taps, 1, 3)
    y = x.reshape(-1, size**2 * channels) @ kernel.reshape(-1, kernel.shape[-1])
    return y.reshape(count, rows, columns, -1)


def _winograd(x: jax.Array, kernel: jax.Array, tile: int) -> jax.Array:
    """Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A for each tile, summed over the input channels."""
    count, height, width, channels = x.shape
    rows, columns, points = height // tile, width // tile, tile + 2
    inputs, taps, outputs = _winograd_matrices(tile)
    into, back = Windows(inputs, tile, margin=1), Windows(outputs, tile, margin=0)
    x = _gather(x.reshape(count * height, columns, tile, channels), into, 1, 0)
    x = _gather(x.reshape(points, count, rows, tile, -1), into, 2, 0)
    weights = jnp.matmul(np.kron(taps, taps), kernel.reshape(9, -1))
    y = x.reshape(points**2, -1, channels) @ weights.reshape(points**2, channels, -1)
    y = _scatter(y.reshape(points, points, count, rows, -1), back, 2, 0)
    y = _scatter(y.reshape(points, count * height, columns, -1), back, 1, 0)
    return y.reshape(count, height, width, -1)


@cache
def _winograd_matrices(tile: int) -> tuple[np.ndarray, ...]:
    """Bᵀ, G and A of F(tile, 3), from polynomials' values at the points and at infinity."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(values(tile + 2)).T, values(3), values(tile)
    return tuple(matrix.round(12).astype(np.float32) for matrix in matrices)


# The two functions below are each other's transposes. Their barriers make each a single pass
# over memory: fused with a neighbour, XLA would compute that neighbour again for every tap.


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _gather(x: jax.Array, windows: Windows, axis: int, place: int) -> jax.Array:
    """From `[windows, stride]` at `axis` to `[windows]`, with the matrix's outputs at `place`."""
    x, total = jax.lax.optimization_barrier(x), jnp.zeros(())
    for pixel, weights in enumerate(windows.matrix.T):
        ahead, phase = divmod(pixel - windows.margin, windows.stride)
        tap = _shift(jax.lax.index_in_dim(x, phase, axis + 1, keepdims=False), axis, ahead)
        total += _outer(tap, weights, place)
    result: jax.Array = jax.lax.optimization_barrier(total)
    return result


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _scatter(x: jax.Array, windows: Windows, axis: int, place: int) -> jax.Array:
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


_gather.defvjp(lambda *a: (_gather(*a), None), lambda *a: (_scatter(a[-1], *a[:3]),))
_scatter.defvjp(lambda *a: (_scatter(*a), None), lambda *a: (_gather(a[-1], *a[:3]),))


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
