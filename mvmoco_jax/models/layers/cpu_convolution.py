"""Convolution for CPUs, as matrix products. XLA's own has no bfloat16 there, and slow gradients.

A 3 x 3 layer uses Winograd's algorithm (Lavin and Gray, 2016), which needs a quarter of the
multiplications. Any other layer is its unfolded windows times its kernel. Only the operands of
products may be bfloat16.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mvmoco_jax.models.layers.products import product
from mvmoco_jax.models.layers.windows import Windows, gather, scatter

# Where Winograd's algorithm evaluates its polynomials. These round less than 0, ±1, ±2.
_POINTS = {1: (1, -1), 2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}
_FEWEST_CHANNELS = 8  # below this, its transforms cost more than they save
BFLOAT16_CHANNELS = 64  # below this, so does rounding
_LEAST_WORK = 5_000_000  # multiplications; a smaller layer saves less than it takes to compile
_CACHED, _BLOCK = 2**21, 2**17  # an input of more entries than the first goes in such blocks


class _Unfolded(NamedTuple):
    size: int
    step: int  # the stride

    def weights(self, kernel: jax.Array) -> jax.Array:
        return kernel.reshape(-1, kernel.shape[-1])

    def into(self, x: jax.Array, dtype: DTypeLike = jnp.float32) -> jax.Array:
        """`[windows, entries of a window]`."""
        (count, height, width, channels), (size, stride) = x.shape, self
        if size == 1:
            return x[:, ::stride, ::stride].reshape(-1, channels)
        taps = Windows(np.eye(size, dtype=np.float32), stride, margin=size // 2)
        x = gather(x.reshape(-1, width // stride, stride, channels), taps, 1, 2)
        x = x.reshape(count, height // stride, stride, width // stride, -1)
        return gather(x, taps, 1, 3, dtype).reshape(-1, size**2 * channels)

    def back(self, y: jax.Array, like: tuple[int, ...]) -> jax.Array:
        return y.reshape(like[0], like[1] // self.step, like[2] // self.step, -1)


class _Winograd(NamedTuple):
    """Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A for each tile, summed over the input channels."""

    step: int  # the side of a tile

    def weights(self, kernel: jax.Array) -> jax.Array:
        taps = _winograd_matrices(self.step)[1]
        points = jnp.matmul(np.kron(taps, taps), kernel.reshape(9, -1))
        return points.reshape(-1, *kernel.shape[2:])

    def into(self, x: jax.Array, dtype: DTypeLike = jnp.float32) -> jax.Array:
        """`[points, tiles, channels]`."""
        (count, height, _, channels), tile, points = x.shape, self.step, self.step + 2
        windows = Windows(_winograd_matrices(tile)[0], tile, margin=1)
        x = gather(x.reshape(count * height, -1, tile, channels), windows, 1, 0)
        x = gather(x.reshape(points, count, height // tile, tile, -1), windows, 2, 0, dtype)
        return x.reshape(points**2, -1, channels)

    def back(self, y: jax.Array, like: tuple[int, ...]) -> jax.Array:
        (count, height, width, _), tile, points = like, self.step, self.step + 2
        windows = Windows(_winograd_matrices(tile)[2], tile, margin=0)
        y = scatter(y.reshape(points, points, count, height // tile, -1), windows, 2, 0)
        y = scatter(y.reshape(points, count * height, width // tile, -1), windows, 1, 0)
        return y.reshape(count, height, width, -1)


_Algorithm = _Unfolded | _Winograd


def pays_off(x: jax.Array, kernel: jax.Array) -> bool:
    return x.size // x.shape[-1] * kernel.size >= _LEAST_WORK


def stock(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`[images, height, width, inputs]` by `[size, size, inputs, outputs]`, padded by size // 2."""
    padding = [(len(kernel) // 2,) * 2] * 2  # "SAME" would shift every stride-2 layer by a pixel
    return jax.lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (stride,) * 2, padding, None, None, ("NHWC", "HWIO", "NHWC")
    )


@partial(jax.jit, static_argnames=("stride", "dtype"))
def convolve(
    x: jax.Array, kernel: jax.Array, stride: int, dtype: DTypeLike = jnp.float32
) -> jax.Array:
    """The same as `stock`, with products of `dtype` where that is faster."""
    size, (_, height, width, channels) = len(kernel), x.shape
    algorithm: _Algorithm = _Unfolded(size, stride)
    if size == 3 and stride == 1 and channels >= _FEWEST_CHANNELS:
        algorithm = _Winograd(height if height < 3 else 4)
    dtype = jnp.dtype(dtype if channels >= BFLOAT16_CHANNELS else jnp.float32)
    margins = [(0, 0), (0, -height % algorithm.step), (0, -width % algorithm.step), (0, 0)]
    weights = algorithm.weights(kernel.astype(jnp.float32))
    y: jax.Array = _layer(algorithm, dtype, jnp.pad(x.astype(jnp.float32), margins), weights)
    return y[:, : -(-height // stride), : -(-width // stride)].astype(x.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _layer(algorithm: _Algorithm, dtype: DTypeLike, x: jax.Array, weights: jax.Array) -> Any:
    if isinstance(algorithm, _Unfolded) and _stock_is_faster(algorithm, dtype, x, weights):
        size, stride = algorithm
        return stock(x, weights.reshape(size, size, x.shape[-1], -1), stride)
    if algorithm == _Unfolded(1, algorithm.step) and dtype == jnp.bfloat16:
        # Rounding what all pixels share would shift them all alike, and so survive the pooling.
        x = x[:, :: algorithm.step, :: algorithm.step]
        shared = x.mean(axis=(1, 2), keepdims=True)
        varying = product((x - shared).reshape(-1, x.shape[-1]), weights, dtype)
        return varying.reshape(*x.shape[:3], -1) + shared @ weights
    rounded = weights.astype(dtype)

    def block(_: None, x: jax.Array) -> tuple[None, jax.Array]:
        return None, algorithm.back(product(algorithm.into(x, dtype), rounded, dtype), x.shape)

    return _scan(block, None, _block_count(algorithm, x, weights), x)[1]


def _layer_and_operands(
    algorithm: _Algorithm, dtype: DTypeLike, x: jax.Array, weights: jax.Array
) -> Any:
    """Windows that fit the cache are kept. Larger ones are faster to make again."""
    if _block_count(algorithm, x, weights) > 1:
        return _layer(algorithm, dtype, x, weights), (x, weights, None)
    windows = algorithm.into(x)
    return algorithm.back(product(windows, weights, dtype), x.shape), (x, weights, windows)


def _gradients(algorithm: _Algorithm, dtype: DTypeLike, operands: Any, grad: jax.Array) -> Any:
    x, weights, kept = operands
    transposed, apart = weights.mT.astype(dtype), jax.lax.optimization_barrier

    def block(total: jax.Array, x: jax.Array, grad: jax.Array) -> Any:
        windows, to_pixels = jax.vjp(algorithm.into, x)
        windows = windows if kept is None else kept
        products = jnp.zeros((*windows.shape[:-1], weights.shape[-1]))
        (grad,) = jax.vjp(partial(algorithm.back, like=x.shape), products)[1](grad)
        # bfloat16 needs a transposed copy, which pays only for the narrower side of one matrix.
        copied = isinstance(algorithm, _Unfolded) and dtype == jnp.bfloat16
        if copied:
            total += apart(product(apart(grad.T), windows, dtype)).T
        else:
            total += windows.mT @ grad
        return total, to_pixels(product(grad, transposed, dtype))[0]

    return _scan(block, jnp.zeros_like(weights), _block_count(algorithm, x, weights), x, grad)[::-1]


_layer.defvjp(_layer_and_operands, _gradients)


def _stock_is_faster(layer: _Unfolded, dtype: DTypeLike, x: jax.Array, weights: jax.Array) -> bool:
    """It makes no copy of the windows, where YNNPACK takes the layer."""
    is_taken = weights.shape[-1] > 16 and 1 < layer.size <= min(x.shape[1:3])
    return is_taken and dtype == jnp.float32


def _block_count(algorithm: _Algorithm, x: jax.Array, weights: jax.Array) -> int:
    """A block's windows stay in the cache. It is larger where the weights would cost more."""
    if x.size <= _CACHED or algorithm == _Unfolded(1, algorithm.step):
        return 1
    if jax.device_count() > 1:  # each would have to compute every block
        return 1
    most = max(x.size // max(_BLOCK, weights.size // 4), 1)
    return max(count for count in range(1, min(most, len(x)) + 1) if len(x) % count == 0)


def _scan(block: Any, carry: Any, count: int, *batches: jax.Array) -> Any:
    if count == 1:
        return block(carry, *batches)
    blocks = [batch.reshape(count, -1, *batch.shape[1:]) for batch in batches]
    carry, y = jax.lax.scan(lambda carry, each: block(carry, *each), carry, blocks)
    return carry, y.reshape(-1, *y.shape[2:])


@cache
def _winograd_matrices(tile: int) -> tuple[np.ndarray, ...]:
    """Bᵀ, G and A of F(tile, 3), from polynomials' values at the points and at infinity."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(values(tile + 2)).T, values(3), values(tile)
    return tuple(matrix.round(12).astype(np.float32) for matrix in matrices)
