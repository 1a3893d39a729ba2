"""The ways to make queries, named as in section 5 of Fast-MoCo.

All of them divide, encode and combine, as `update.py` shows. They differ only in a `Variant`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mvmoco_jax.method.patches import divide, pool_patches, stitch
from mvmoco_jax.models.backbone import pool


class Patching(NamedTuple):
    grid: int
    subset: int  # the patches in a query
    stage: int = 0  # of a ResNet, after which neighbouring patches are stitched; 0 is the input
    turned: bool = False  # stitches columns instead of rows

    @property
    def block(self) -> tuple[int, int]:
        """Rows and columns of the squarest rectangle of `subset` patches that tiles the grid."""
        sides = [side for side in range(1, self.grid + 1) if self.grid % side == 0]
        blocks = [(r, c) for r in sides for c in sides if r * c == self.subset and r <= c]
        if not blocks:
            raise ValueError(
                f"joins patches into rectangles, and none of method.subset {self.subset} "
                f"tiles method.grid {self.grid}"
            )
        rows, columns = blocks[-1]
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


class Variant(NamedTuple):
    samples: tuple[Sample, ...] = ()  # without any, it takes a whole view
    grid: tuple[int, int] = (1, 1)  # the rows and columns that each input is divided into
    subset: int = 1  # every subset of so many patches makes a query
    stitch_after: int = 0  # the stages for which a patch is divided further, into `parts`
    parts: tuple[int, int] = (1, 1)
    montage: int = 0  # patches of different images are tiled, with so many along a side

    @property
    def patches(self) -> int:
        """Of one image."""
        return sum(sample.number for sample in self.samples) or math.prod(self.grid)


def divide_encode_combine(patching: Patching) -> Variant:
    """Fast-MoCo. With a grid of 1, it is plain MoCo."""
    return Variant(grid=(patching.grid, patching.grid), subset=patching.subset)


def divide_combine_encode(patching: Patching) -> Variant:
    """Neighbouring patches are stitched in their places, as pixels or after some stages."""
    rows, columns = patching.block
    grid = patching.grid // rows, patching.grid // columns
    return Variant(grid=grid, stitch_after=patching.stage, parts=(rows, columns))


def sample_encode_combine(patching: Patching) -> Variant:
    side = 1 / patching.grid
    return Variant((Sample(side, side, patching.sampled),), subset=patching.subset)


def sample_combine_encode(patching: Patching) -> Variant:
    height, width = (side / patching.grid for side in patching.block)
    number = patching.grid**2 // patching.subset
    return Variant((Sample(height, width, number), Sample(width, height, number)))


def montage(patching: Patching) -> Variant:
    return sample_encode_combine(patching)._replace(montage=patching.grid)


def encode_only(patching: Patching) -> Variant:
    """Each crop has the pixels of `subset` patches."""
    side = math.sqrt(patching.subset) / patching.grid
    return Variant((Sample(side, side, patching.sampled // patching.subset),))


VARIANTS: dict[str, Callable[[Patching], Variant]] = {
    variant.__name__: variant
    for variant in (
        divide_encode_combine,
        divide_combine_encode,
        sample_encode_combine,
        sample_combine_encode,
        montage,
        encode_only,
    )
}


def encode(backbone: Any, patches: jax.Array, variant: Variant) -> Any:
    """Pools each patch's features. Two of the paper's ablations let patches meet on the way.

    Args:
        backbone: bound to its weights.
        patches: `[patches, height, width, channels]`, with an image's next to each other.
        variant: the way to make queries.

    Returns:
        `[patches, features]`.
    """
    if stage := variant.stitch_after:
        apart = backbone.stages(divide(patches, *variant.parts), train=True, stop=stage)
        return pool(backbone.stages(stitch(apart, *variant.parts), train=True, start=stage))
    if side := variant.montage:
        mixed = _mix(patches.reshape(-1, variant.patches, *patches.shape[1:]), direction=1)
        maps = backbone.stages(stitch(mixed.reshape(patches.shape), side, side), train=True)
        features = pool_patches(maps, side).reshape(len(mixed), variant.patches, -1)
        return _mix(features, direction=-1).reshape(len(patches), -1)
    return backbone.encode(patches, train=True)


def _mix(patches: jax.Array, direction: int) -> jax.Array:
    """Moves each of an image's patches another distance along the batch, whose order is random."""
    slots = enumerate(jnp.unstack(patches, axis=1))
    return jnp.stack([jnp.roll(x, direction * math.comb(i + 1, 2), 0) for i, x in slots], axis=1)
