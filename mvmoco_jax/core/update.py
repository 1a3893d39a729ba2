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
from mvmoco_jax.core.pairing import Queries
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
        views: the whole views and then any sampled crops, normalised.
        ids: `[batch]`, the images' ids.
        orders: `[keys, batch]`, the order in which the target sees the batch for each key.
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

    # 2. Keys.
    keys = {
        key: encode_keys(targets[key.target if method.chain else 0], views[key.view], order)
        for key, order in zip(method.pairing.keys, orders, strict=True)
    }

    def objective(params: Params) -> tuple[jax.Array, tuple[Any, list[Term]]]:
        terms, weights, batch_stats = [], [], state.batch_stats
        for source in method.pairing.queries:
            # 3. Queries: divide, encode, combine.
            variables = {"params": params, "batch_stats": batch_stats}
            queries, changed = method.network.apply(
                variables, source, views, method=_encode_queries, mutable=["batch_stats"]
            )
            batch_stats = changed["batch_stats"]
            # 4. Loss: a term for each key that they meet.
            for key in source.keys:
                negatives = _negatives(method, state.queues, key.target, keys[key], ids)
                terms.append(info_nce(queries, keys[key], *negatives, method.temperature))
                weights.append(source.weight)
        losses = jnp.array(weights) * jnp.stack([term.loss for term in terms])
        return method.loss_scale * losses.sum(), (batch_stats, terms)

    # 5. Update the online network.
    (loss, (batch_stats, terms)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    updates, optimizer = method.optimizer.update(grads, state.optimizer, state.params)
    params: Any = optax.apply_updates(state.params, updates)

    # 6. Enqueue the keys.
    newest = list(keys.values())[: method.targets]
    queues = None if state.queues is None else enqueue(state.queues, newest, ids)

    metrics = {
        "loss": loss,
        "own_key_top1": 100 * jnp.stack([term.accuracy for term in terms]).mean(),
        "key_spread": spread(newest[0]),
        "learning_rate": jnp.asarray(method.rate(state.step)),
    }
    return State(state.step + 1, params, batch_stats, optimizer, targets, queues), metrics


def _encode_queries(network: Network, source: Queries, views: Sequence[jax.Array]) -> jax.Array:
    """Unit vectors `[images, queries of an image, dimensions]`, from one call of the heads."""
    features = source.features(network.backbone, [views[i] for i in source.views])
    queries = network.predict(features.reshape(-1, features.shape[-1]))
    return normalise(queries).reshape(*features.shape[:2], -1)


def _negatives(
    method: Method, queues: Queues | None, target: int, keys: jax.Array, ids: jax.Array
) -> tuple[jax.Array, jax.Array | None]:
    """One term's negatives, and those among them that each image must leave out."""
    in_batch = jnp.eye(len(keys), dtype=bool)
    if queues is None:
        return keys, in_batch
    queue, own = queues.keys[target], (ids[:, None] == queues.owners) & method.mask_own_image
    if method.batch_negatives:
        return jnp.concatenate([keys, queue]), jnp.concatenate([in_batch, own], axis=1)
    return queue, own if method.mask_own_image else None
