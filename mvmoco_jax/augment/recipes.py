"""Recipes: how the operations make a view of an image."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from mvmoco_jax.augment import colour, geometry
from mvmoco_jax.augment.blur import blur

BLUR_REFERENCE_SIZE = 224
CROPS = ("centre", "whole")


@dataclass(frozen=True)
class Recipe:
    """One view's augmentation. Fields named after an operation are its probability."""

    crop_area: tuple[float, float] = (0.2, 1.0)
    crop_aspect: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: str = "bilinear"
    flip: float = 0.5
    flip_vertical: float = 0.0
    transpose: float = 0.0
    jitter: float = 0.8
    jitter_strengths: tuple[float, float, float, float] = (0.4, 0.4, 0.4, 0.1)
    grey: float = 0.2
    grey_first: bool = False  # MoCo v1 turns grey before it jitters
    blur: float = 0.0
    blur_sigma: tuple[float, float] = (0.1, 2.0)  # in pixels of a 224-pixel view
    solarize: float = 0.0

    def shaped(self, aspect: float) -> Self:
        """For a rectangle, whose box is a square's with one side cut short."""
        share = min(aspect, 1 / aspect)
        return replace(
            self,
            crop_area=(self.crop_area[0] * share, self.crop_area[1] * share),
            crop_aspect=(self.crop_aspect[0] * aspect, self.crop_aspect[1] * aspect),
            transpose=self.transpose if aspect == 1 else 0.0,
        )


# With `flip`, these make all eight turns and reflections equally likely.
_EVERY_WAY = {"flip_vertical": 0.5, "transpose": 0.5}

# What each kind of image changes. Stored runs depend on these values.
RECIPES: dict[str, dict[str, Any]] = {
    "photo": {},
    "overhead": {**_EVERY_WAY, "jitter_strengths": (0.4, 0.4, 0.2, 0.02), "grey": 0.0},
    "microscope": {**_EVERY_WAY, "jitter_strengths": (0.4, 0.4, 0.0, 0.0), "grey": 0.0},
}


class View(NamedTuple):
    """Crops of each image, all of one shape and by one recipe."""

    recipe: Recipe
    shape: tuple[int, int]
    number: int = 1


class Source(NamedTuple):
    """A batch to make a view of, with a row for each of its crops."""

    images: Any  # uint8 [batch, height, width, channels]
    sizes: Any  # [batch, 2], what each fills from the top left; None if they are crops already


class InputFormat(NamedTuple):
    """What the network expects: square images, normalised by a data set's statistics."""

    size: int
    mean: tuple[float, ...]  # of each channel, on the 0-1 scale
    std: tuple[float, ...]
    crop: str = "centre"  # how a picture of another shape becomes square, outside training
    bands: tuple[int, ...] = ()  # those of a file that it takes, from 1; empty for all
    ranges: tuple[tuple[float, float], ...] = ()  # black and white, for more than 8 bits

    @property
    def channels(self) -> int:
        return len(self.mean)

    def normalise(self, images: jax.Array) -> jax.Array:
        """From 0-1 values with channels last."""
        return (images - jnp.array(self.mean)) / jnp.array(self.std)


def augment(
    key: jax.Array,
    image: jax.Array,
    filled: jax.Array | None,
    recipe: Recipe,
    shape: tuple[int, int],
    size: int,
) -> jax.Array:
    """One crop `[channels, *shape]` of a `Source`'s image. Blur follows a whole view's `size`."""
    box_key, jitter_key, sigma_key, coin_key = jax.random.split(key, 4)
    view = image
    if filled is not None:
        box = geometry.random_box(
            box_key, filled[0], filled[1], recipe.crop_area, recipe.crop_aspect
        )
        view = geometry.resized_crop(image, box, shape, recipe.interpolation)
    factors, order = colour.random_jitter(jitter_key, recipe.jitter_strengths)
    low, high = (sigma * size / BLUR_REFERENCE_SIZE for sigma in recipe.blur_sigma)
    sigma = jax.random.uniform(sigma_key, minval=low, maxval=high)

    recolouring: list[tuple[float, Callable[[jax.Array], jax.Array]]] = [
        (recipe.jitter, partial(colour.jitter, factors=factors, order=order)),
        (recipe.grey, colour.grey),
    ]
    operations = [
        (recipe.flip, geometry.flip),
        *(reversed(recolouring) if recipe.grey_first else recolouring),
        (recipe.blur, partial(blur, sigma=sigma, radius=math.ceil(3 * high))),
        (recipe.solarize, colour.solarize),
        (recipe.flip_vertical, geometry.flip_vertical),
        (recipe.transpose, geometry.transpose),
    ]
    coins = jax.random.uniform(coin_key, (len(operations),))
    for coin, (probability, operation) in zip(coins, operations, strict=True):
        if probability > 0:
            view = jnp.where(coin < probability, operation(view), view)
    return view


def draw_view(key: jax.Array, source: Source, view: View, inputs: InputFormat) -> jax.Array:
    """A normalised crop of each row, `[rows, *view.shape, channels]`."""
    chex.assert_shape(source.images, (None, None, None, inputs.channels))
    keys = jax.random.split(key, len(source.images))
    planes = source.images.transpose(0, 3, 1, 2) / 255
    one = partial(augment, recipe=view.recipe, shape=view.shape, size=inputs.size)
    return inputs.normalise(jax.vmap(one)(keys, planes, source.sizes).transpose(0, 2, 3, 1))
