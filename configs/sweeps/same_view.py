"""Fast-MoCo, section 5.1: a divided view meets its own key."""

from mvmoco_jax.sweep import Sweep

SWEEP = Sweep(
    "papers/fast_moco:fast_moco", {"method.same_view": [False, True]}, protocol="linear_fast_moco"
)
