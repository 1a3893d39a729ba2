"""How long a run will take on a CPU, said before its step is compiled."""

import timeit
from typing import Any

import jax.numpy as jnp

from mvmoco_jax.terminal import duration, say

_SLOW_STEP_SECONDS, _LONG_RUN_SECONDS = 2, 3600
_EFFICIENCY = 0.5  # the share of a large matrix product's rate that a ResNet-18 step reaches
_SIDE = 1024


def warn_if_slow(lowered_step: Any, steps: int) -> None:
    """Divides the step's arithmetic by this machine's speed at a matrix product."""
    matrix = jnp.ones((_SIDE, _SIDE))
    product = min(timeit.repeat(lambda: (matrix @ matrix).block_until_ready(), number=1, repeat=5))
    rate = _EFFICIENCY * 2 * _SIDE**3 / product
    step = lowered_step.cost_analysis()["flops"] / rate
    if step >= _SLOW_STEP_SECONDS or steps * step >= _LONG_RUN_SECONDS:
        say(
            f"On this CPU, training will take roughly {duration(steps * step)}. Use a GPU (the "
            "cuda extra), or --config=small, the recipe that is sized for a CPU."
        )
