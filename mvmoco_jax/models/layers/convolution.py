"""Convolution and pooling as torchvision's ResNets have them."""

from functools import partial, reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mvmoco_jax.models.layers import cpu_convolution


class Conv(nn.Module):
    """Its result has the type of its input."""

    channels: int
    size: int
    stride: int
    dtype: DTypeLike  # of the products

    @nn.compact
    def __call__(self, x: jax.Array) -> Any:
        start = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
        kernel = self.param("kernel", start, (self.size, self.size, x.shape[-1], self.channels))
        stock = partial(cpu_convolution.stock, stride=self.stride)
        if not cpu_convolution.pays_off(x, kernel):
            return stock(x, kernel)
        on_cpu = partial(cpu_convolution.convolve, stride=self.stride, dtype=self.dtype)
        return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=stock)


def max_pool(x: jax.Array) -> Any:
    """Over 3 x 3 windows, with a stride of 2."""
    stock = partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
    return jax.lax.platform_dependent(x, cpu=_largest_of_slices, default=stock)


def _largest_of_slices(x: jax.Array) -> jax.Array:
    """XLA's pooling takes a CPU one channel at a time."""
    for axis in (2, 1):  # in this order, a tie goes to the same entry
        length, margins = x.shape[axis], [(1, 1) if a == axis else (0, 0) for a in range(4)]
        padded = jnp.pad(x, margins, constant_values=-jnp.inf)
        taps = (jax.lax.slice_in_dim(padded, i, i + length, 2, axis) for i in range(3))
        x = reduce(lambda best, tap: jnp.where((tap > best) | jnp.isnan(tap), tap, best), taps)
    return x
