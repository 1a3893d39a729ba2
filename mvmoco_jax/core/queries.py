"""The ways to make queries, named as in section 5 of Fast-MoCo.

Each takes a backbone that is bound to its weights, the pixels, and the patches' layout. It gives
pooled features `[images, queries of an image, dimensions]`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mvmoco_jax.core.patches import combine, divide, pool_patches, stitch


class Patching(NamedTuple):
    grid: int
    subset: int  # the patches in a query
    stage: int = 0  # of a ResNet, after which neighbouring patches are stitched; 0 is the input
    turned: bool = False  # stitches columns instead of rows

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """The rows and columns of each rectangle of `subset` patches that tiles the grid."""
        sides = [side for side in range(1, self.grid + 1) if self.grid % side == 0]
        return [(r, c) for r in sides for c in sides if r * c == self.subset and r <= c]

    @property
    def block(self) -> tuple[int, int]:
        """The squarest of them."""
        rows, columns = self.blocks[-1]
        return (columns, rows) if self.turned else (rows, columns)

    @property
    def sampled(self) -> int:
        """As many patches as two views have."""
        return 2 * self.grid**2


class Sample(NamedTuple):
    """Crops that are augmented independently, instead of being cut from a view."""

    height: float  # as a share of a view's
    width: float
    number: int  # of each image


Pixels = Sequence[jax.Array]  # a view, or the crops of each `Sample` with an image's together


def divide_encode_combine(backbone: Any, pixels: Pixels, patching: Patching) -> jax.Array:
    """Fast-MoCo. With a grid of 1, it is plain MoCo."""
    (view,), grid = pixels, patching.grid
    features = backbone.encode(divide(backbone.embed(view), grid, grid), train=True)
    return combine(features.reshape(len(view), grid**2, -1), patching.subset)


def divide_combine_encode(backbone: Any, pixels: Pixels, patching: Patching) -> jax.Array:
    """Neighbouring patches are stitched in their places, as pixels or after some stages."""
    (view,), (rows, columns), stage = pixels, patching.block, patching.stage
    blocks = divide(backbone.embed(view), patching.grid // rows, patching.grid // columns)
    if stage:
        apart = backbone.stages(divide(blocks, rows, columns), train=True, stop=stage)
        features = backbone.encode(stitch(apart, rows, columns), train=True, start=stage)
    else:
        features = backbone.encode(blocks, train=True)
    return jnp.reshape(features, (len(view), -1, backbone.features))


def sample_encode_combine(backbone: Any, pixels: Pixels, patching: Patching) -> jax.Array:
    features = backbone(pixels[0], train=True)
    return combine(features.reshape(-1, patching.sampled, backbone.features), patching.subset)


def montage(backbone: Any, pixels: Pixels, patching: Patching) -> jax.Array:
    """Patches of different images are tiled, encoded together, and cut apart before pooling."""
    (patches,), grid = pixels, patching.grid
    mixed = _mix(patches.reshape(-1, patching.sampled, *patches.shape[1:]), direction=1)
    maps = backbone.stages(stitch(mixed.reshape(patches.shape), grid, grid), train=True)
    features = pool_patches(maps, grid).reshape(len(mixed), patching.sampled, -1)
    return combine(_mix(features, direction=-1), patching.subset)


def _mix(patches: jax.Array, direction: int) -> jax.Array:
    """Moves each of an image's patches another distance along the batch, whose order is random."""
    slots = enumerate(jnp.unstack(patches, axis=1))
    return jnp.stack([jnp.roll(x, direction * math.comb(i + 1, 2), 0) for i, x in slots], axis=1)


def encode_each(backbone: Any, pixels: Pixels, number: int) -> jax.Array:
    """Every crop is a query, and each shape has `number` of them for an image."""
    features = [backbone(crops, train=True) for crops in pixels]
    return jnp.concatenate([f.reshape(-1, number, backbone.features) for f in features], axis=1)


def sample_combine_encode(backbone: Any, pixels: Pixels, patching: Patching) -> jax.Array:
    return encode_each(backbone, pixels, _rectangles(patching)[0].number)


def encode_only(backbone: Any, pixels: Pixels, patching: Patching) -> jax.Array:
    return encode_each(backbone, pixels, _squares(patching)[0].number)


def _patches(patching: Patching) -> list[Sample]:
    return [Sample(1 / patching.grid, 1 / patching.grid, patching.sampled)]


def _rectangles(patching: Patching) -> list[Sample]:
    height, width = (side / patching.grid for side in patching.block)
    number = patching.grid**2 // patching.subset
    return [Sample(height, width, number), Sample(width, height, number)]


def _squares(patching: Patching) -> list[Sample]:
    """Each has the pixels of `subset` patches."""
    side = math.sqrt(patching.subset) / patching.grid
    return [Sample(side, side, patching.sampled // patching.subset)]


class Variant(NamedTuple):
    features: Callable[[Any, Pixels, Patching], jax.Array]
    samples: Callable[[Patching], list[Sample]] = lambda _: []  # without any, it cuts up views
    combines: bool = False  # every subset is a query
    tiles: bool = False  # needs a `Patching.block`


VARIANTS = {
    "divide_encode_combine": Variant(divide_encode_combine, combines=True),
    "divide_combine_encode": Variant(divide_combine_encode, tiles=True),
    "sample_encode_combine": Variant(sample_encode_combine, _patches, combines=True),
    "sample_combine_encode": Variant(sample_combine_encode, _rectangles, tiles=True),
    "montage": Variant(montage, _patches, combines=True),
    "encode_only": Variant(encode_only, _squares),
}
