"""What changes during a run, as one immutable pytree, and the weights that do not."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import optax

from mvmoco_jax.method.queue import Queues
from mvmoco_jax.models.backbone import Variables

Params = dict[str, Any]  # the layers of each part: "backbone", and the heads
# Weights that never change, laid out like `Params`. They are an argument of the step, and are
# neither donated, averaged nor saved with each checkpoint.
Frozen = dict[str, Any]


class State(NamedTuple):
    step: jax.Array  # how many updates are behind it
    params: Params  # the online network's, without those that are frozen
    batch_stats: dict[str, Any]
    opt_state: optax.OptState
    targets: tuple[Params, ...]  # the EMA copies
    queues: Queues | None

    def variables(self, frozen: Frozen, params: Params | None = None) -> Variables:
        """The whole network's, with the online weights or with these."""
        parts = self.params if params is None else params
        whole = {name: {**frozen.get(name, {}), **layers} for name, layers in parts.items()}
        return {"params": whole, "batch_stats": self.batch_stats}

    def backbone(self, frozen: Frozen) -> Variables:
        statistics = self.batch_stats.get("backbone", {})  # a ViT has none
        return {"params": self.variables(frozen)["params"]["backbone"], "batch_stats": statistics}


def freeze(params: Params, layers: Collection[str]) -> tuple[Params, Frozen]:
    """Takes these layers of the backbone out of the weights that are trained."""
    backbone = params["backbone"]
    trained = {name: weights for name, weights in backbone.items() if name not in layers}
    frozen = {"backbone": {name: backbone[name] for name in layers}} if layers else {}
    return params | {"backbone": trained}, frozen
