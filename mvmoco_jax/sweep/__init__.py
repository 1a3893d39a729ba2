"""Grids of runs over seeds, with a table and a plot of their scores."""

from mvmoco_jax.sweep.plan import Sweep

__all__ = ["Sweep"]
