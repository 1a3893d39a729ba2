"""Fast-MoCo, table 4a: the ways to make queries, and whole views as the baseline."""

from mvmoco_jax.method.queries import VARIANTS
from mvmoco_jax.sweep import Sweep

SWEEP = Sweep(
    "papers/fast_moco:fast_moco",
    {
        "queries": {
            **{name: {"method.queries": name} for name in VARIANTS},
            "whole_view": {"method.grid": 1, "method.subset": 1},
        }
    },
    protocol="linear_fast_moco",
)
