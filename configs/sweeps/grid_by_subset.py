"""Fast-MoCo, figure 3b: grids of 1 to 3, with every size of subset.

Ours: views grow to a multiple of the grid, so to 225 pixels for a grid of 3.
"""

from mvmoco_jax.config.fields import Fields
from mvmoco_jax.sweep import Sweep


def cell(grid: int, subset: int) -> Fields:
    return {
        "method.grid": grid,
        "method.subset": subset,
        "data.image_size": lambda config: config.data.image_size + -config.data.image_size % grid,
    }


SWEEP = Sweep(
    "papers/fast_moco:fast_moco",
    {"patches": {f"{s} of {g**2}": cell(g, s) for g in (1, 2, 3) for s in range(1, g**2 + 1)}},
    protocol="linear_fast_moco",
)
