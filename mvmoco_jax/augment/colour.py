"""Colour jitter, grey and solarisation. Three channels are RGB, and any other number has no hue."""

import jax
import jax.numpy as jnp

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


def luma(image: jax.Array) -> jax.Array:
    if len(image) != 3:
        return image.mean(axis=0)
    return 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]


def grey(image: jax.Array) -> jax.Array:
    return jnp.broadcast_to(luma(image), image.shape)


def solarize(image: jax.Array) -> jax.Array:
    """Inverts whatever would round to 128 or more of 255."""
    return jnp.where(image >= 0.5, 1 - image, image)


def shift_hue(image: jax.Array, turns: jax.Array) -> jax.Array:
    """Turns the hue of HSV, in which a pixel keeps its largest and smallest channel."""
    if len(image) != 3:
        return image
    red, green, blue = image
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    hue_times_chroma = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    sixths = hue_times_chroma / jnp.where(chroma > 0, chroma, 1) + 6 * turns
    phase = sixths + jnp.array([5.0, 3.0, 1.0])[:, None, None]
    phase -= 6 * jnp.floor(phase / 6)
    return value - chroma * jnp.clip(jnp.minimum(phase, 4 - phase), 0, 1)


def _blend(image: jax.Array, operation: jax.Array, factor: jax.Array) -> jax.Array:
    """Brightness, contrast and saturation blend with black, the mean grey and each pixel's grey."""
    shade = luma(image)
    other = (operation == CONTRAST) * shade.mean() + (operation == SATURATION) * shade
    return jnp.clip(factor * image + (1 - factor) * other, 0, 1)


def jitter(image: jax.Array, factors: jax.Array, order: jax.Array) -> jax.Array:
    """Applies the four operations in the given order, each with its entry of `factors`.

    Under `vmap`, choosing an operation for each of four places would run all sixteen. So the
    costly hue runs once, between two rounds of blends in which those out of turn are neutral.
    """
    hue_place = jnp.argmax(order == HUE)
    for place in range(3):
        factor = jnp.where(place < hue_place, factors[order[place]], 1)
        image = _blend(image, order[place], factor)
    image = shift_hue(image, factors[HUE])
    for place in range(1, 4):
        factor = jnp.where(place > hue_place, factors[order[place]], 1)
        image = _blend(image, order[place], factor)
    return image


def random_jitter(key: jax.Array, strengths: tuple[float, ...]) -> tuple[jax.Array, jax.Array]:
    """Draws `jitter`'s factors and order, given the strength of each operation."""
    *blends, hue = strengths
    low = jnp.array([*(max(0, 1 - strength) for strength in blends), -hue])
    high = jnp.array([*(1 + strength for strength in blends), hue])
    amounts, ranks = jax.random.uniform(key, (2, 4))
    return low + amounts * (high - low), jnp.argsort(ranks)
