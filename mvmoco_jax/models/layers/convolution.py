"""Convolution as torchvision's ResNets have it."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax

from mvmoco_jax.models.layers import cpu_convolution


def conv(x: jax.Array, channels: int, size: int, stride: int, name: str) -> jax.Array:
    return nn.Conv(
        channels,
        (size, size),
        stride,
        padding=size // 2,  # "SAME" would shift every stride-2 layer by a pixel
        use_bias=False,
        dtype=x.dtype,
        kernel_init=nn.initializers.variance_scaling(2.0, "fan_out", "normal"),
        conv_general_dilated=_by_platform,
        name=name,
    )(x)


def _by_platform(
    x: jax.Array, kernel: jax.Array, strides: tuple[int, int], padding: Any, **options: Any
) -> Any:
    stock: Any = partial(
        jax.lax.conv_general_dilated, window_strides=strides, padding=padding, **options
    )
    if not cpu_convolution.pays_off(x, kernel):
        return stock(x, kernel)
    on_cpu = partial(cpu_convolution.convolve, stride=strides[0])
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=stock)
