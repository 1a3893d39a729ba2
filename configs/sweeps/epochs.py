"""Fast-MoCo, table 1: the config's epochs (100 in the paper), and twice and four times as many."""

from mvmoco_jax.sweep import Sweep

SWEEP = Sweep(
    "papers/fast_moco:fast_moco",
    {"length": {f"{n}x": {"epochs": lambda config, n=n: n * config.epochs} for n in (1, 2, 4)}},
    protocol="linear_fast_moco",
)
