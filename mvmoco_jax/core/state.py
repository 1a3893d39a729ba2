"""Everything that changes during a run, as one immutable pytree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mvmoco_jax.core.ema import Params, followed
from mvmoco_jax.core.method import Method
from mvmoco_jax.core.queue import Queues, random_queues
from mvmoco_jax.models.weights import Variables

# No weight's shape depends on the images' size, and the example is only traced.
_EXAMPLE_SIDE = 128


class State(NamedTuple):
    step: jax.Array  # how many updates are behind it
    params: Params
    batch_stats: dict[str, Any]
    optimizer: optax.OptState
    targets: tuple[Params, ...]  # star targets never differ, so they share one entry
    queues: Queues | None

    @property
    def backbone(self) -> Variables:
        statistics = self.batch_stats.get("backbone", {})  # a ViT has none
        return {"params": self.params["backbone"], "batch_stats": statistics}


def initial_state(
    method: Method, key: jax.Array, backbone: Variables | None, batch_size: int
) -> State:
    """Random weights, but for a pretrained `backbone`."""
    weights_key, queues_key = jax.random.split(key)
    example = jnp.zeros((batch_size, _EXAMPLE_SIDE, _EXAMPLE_SIDE, 3))
    queries, variables = method.network.init_with_output(weights_key, example)
    params, batch_stats = dict(variables["params"]), dict(variables.get("batch_stats", {}))
    if backbone is not None:
        params["backbone"] = backbone["params"]
        if "batch_stats" in backbone:
            batch_stats["backbone"] = backbone["batch_stats"]
    queues = None
    if method.queue_size is not None:
        queues = random_queues(queues_key, method.targets, method.queue_size, queries.shape[-1])
    copies = method.targets if method.chain else 1
    return State(
        step=jnp.zeros((), jnp.int32),
        params=params,
        batch_stats=batch_stats,
        optimizer=method.optimizer.init(params),
        # Real copies, because a buffer can be donated only once.
        targets=tuple(jax.tree.map(jnp.copy, followed(params)) for _ in range(copies)),
        queues=queues,
    )
