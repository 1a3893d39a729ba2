"""Convolution as torchvision's ResNets have it."""

from itertools import product
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


def conv(x: jax.Array, channels: int, size: int, stride: int, name: str) -> jax.Array:
    # Patches end as maps that are smaller than the kernel. There XLA swaps a convolution's
    # operands, into a form that its CPU back end runs over a hundred times slower.
    outputs = -(-x.shape[1] // stride) * -(-x.shape[2] // stride)
    return nn.Conv(
        channels,
        (size, size),
        stride,
        padding=size // 2,  # "SAME" would shift every stride-2 layer by a pixel
        use_bias=False,
        dtype=x.dtype,
        kernel_init=nn.initializers.variance_scaling(2.0, "fan_out", "normal"),
        conv_general_dilated=as_matrix_product if outputs < size**2 else None,
        name=name,
    )(x)


def as_matrix_product(
    x: jax.Array, kernel: jax.Array, strides: tuple[int, int], *_: Any, **__: Any
) -> jax.Array:
    """The same convolution, as the pixels under each tap times the flattened kernel."""
    size, (count, height, width, channels) = len(kernel), x.shape
    padded = jnp.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
    taps = [
        jax.lax.slice(
            padded, (0, i, j, 0), (count, i + height, j + width, channels), (1, *strides, 1)
        )
        for i, j in product(range(size), repeat=2)
    ]
    return jnp.concatenate(taps, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])
