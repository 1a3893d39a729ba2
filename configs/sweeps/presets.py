"""The presets on one everyday config. No paper has this table."""

from mvmoco_jax.config.presets import PRESETS
from mvmoco_jax.sweep import Sweep

SWEEP = Sweep("cifar10", {"preset": list(PRESETS)}, seeds=3)
