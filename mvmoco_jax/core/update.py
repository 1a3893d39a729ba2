"""One update of momentum contrast, for every method. It has no randomness of its own."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mvmoco_jax.core.ema import Params, move_targets
from mvmoco_jax.core.feeds import Shard
from mvmoco_jax.core.losses import Term, info_nce, normalise, spread
from mvmoco_jax.core.method import Method
from mvmoco_jax.core.queries import combined_patches
from mvmoco_jax.core.queue import Queues, enqueue
from mvmoco_jax.core.state import State
from mvmoco_jax.models.network import Network

METRICS = ("loss", "own_key_top1", "key_spread", "learning_rate")
Metrics = dict[str, jax.Array]


def update(
    method: Method,
    state: State,
    views: Sequence[jax.Array],
    ids: jax.Array,
    orders: jax.Array,
    shard: Shard = lambda batch: batch,
) -> tuple[State, Metrics]:
    """Learns from one global batch.

    Args:
        method: the network, the optimiser and the switches.
        state: the state before the update.
        views: x_0 ... x_n, normalised. Target i, counted from zero, reads `views[i + 1]`.
        ids: `[batch]`, the images' ids.
        orders: `[method.target_calls, batch]`, the order in which each target sees the batch.
            A symmetric step's last row is for the first target's call on x_0.
        shard: splits a batch over the devices.
    """

    def encode_keys(target: Params, view: jax.Array, order: jax.Array) -> jax.Array:
        variables = {"params": target, "batch_stats": state.batch_stats}
        project: Any = partial(method.network.apply, variables, method=Network.project)
        if not method.shuffle_keys:  # any indexing would send the whole view to every device
            return shard(normalise(project(view)))
        # Without `shard`, every device would encode the whole shuffled batch.
        return shard(normalise(project(shard(view[order])))[jnp.argsort(order)])

    # 1. Move the targets.
    targets = move_targets(state.targets, state.params, method.momentum(state.step))

    # 2. Keys, listed for each view that makes queries. A view is never its own key.
    keys = [
        encode_keys(targets[i if method.chain else 0], views[i + 1], orders[i])
        for i in range(method.targets)
    ]
    pairings = [(views[0], keys)]
    if method.symmetric:
        pairings.append((views[1], [encode_keys(targets[0], views[0], orders[-1]), *keys[1:]]))

    def objective(params: Params) -> tuple[jax.Array, tuple[Any, list[Term]]]:
        terms = []
        statistics: Any = {"batch_stats": state.batch_stats}
        for view, positives in pairings:
            # 3. Queries: divide, encode, combine.
            queries, statistics = method.network.apply(
                {"params": params, **statistics},
                view,
                grid=method.grid,
                subset=method.subset,
                method=combined_patches,
                mutable="batch_stats",
            )
            # 4. Loss: a term for each target.
            for i, positive in enumerate(positives):
                negatives, excluded = _negatives(method, state.queues, i, positive, ids)
                terms.append(info_nce(queries, positive, negatives, excluded, method.temperature))
        loss = method.loss_scale * jnp.stack([term.loss for term in terms]).sum()
        return loss, (statistics["batch_stats"], terms)

    # 5. Update the online network.
    (loss, (batch_stats, terms)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    updates, optimizer = method.optimizer.update(grads, state.optimizer, state.params)
    params: Any = optax.apply_updates(state.params, updates)

    # 6. Enqueue the keys.
    queues = None if state.queues is None else enqueue(state.queues, keys, ids)

    metrics = {
        "loss": loss,
        "own_key_top1": 100 * jnp.stack([term.accuracy for term in terms]).mean(),
        "key_spread": spread(keys[0]),
        "learning_rate": jnp.asarray(method.rate(state.step)),
    }
    return State(state.step + 1, params, batch_stats, optimizer, targets, queues), metrics


def _negatives(
    method: Method, queues: Queues | None, target: int, keys: jax.Array, ids: jax.Array
) -> tuple[jax.Array, jax.Array | None]:
    """One term's negatives, and those among them that each image must leave out."""
    if queues is None:
        return keys, jnp.eye(len(keys), dtype=bool)
    return queues.keys[target], ids[:, None] == queues.owners if method.mask_own_image else None
