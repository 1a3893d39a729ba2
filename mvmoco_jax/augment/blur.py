"""Gaussian blur."""

import jax
import jax.numpy as jnp


def blur(image: jax.Array, sigma: jax.Array, radius: int) -> jax.Array:
    """Blurs with `2 * radius + 1` taps each way and reflected edges. `sigma` is in pixels."""
    taps = jax.nn.softmax(-0.5 * (jnp.arange(-radius, radius + 1) / sigma) ** 2)
    for axis in (1, 2):
        length = image.shape[axis]
        margins = [(radius, radius) if a == axis else (0, 0) for a in range(3)]
        padded = jnp.pad(image, margins, mode="reflect")
        image = jnp.zeros_like(image)
        for i, tap in enumerate(taps):
            image += tap * jax.lax.slice_in_dim(padded, i, i + length, axis=axis)
    return image
