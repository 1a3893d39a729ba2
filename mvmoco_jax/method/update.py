"""One update of momentum contrast, for every method. It has no randomness of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from mvmoco_jax.method.ema import move_targets
from mvmoco_jax.method.feeds import Shard
from mvmoco_jax.method.method import Encoded, Method, Target
from mvmoco_jax.method.objectives import Metrics, Negatives, feature_loss, normalise, spread
from mvmoco_jax.method.patches import combine, divide
from mvmoco_jax.method.queries import Variant, encode
from mvmoco_jax.method.queue import Queues, enqueue
from mvmoco_jax.method.state import Frozen, Params, State
from mvmoco_jax.models.network import Network


def update(
    method: Method,
    state: State,
    frozen: Frozen,
    views: Sequence[jax.Array],
    ids: jax.Array,
    orders: jax.Array,
    shard: Shard = lambda batch, whole=False: batch,
) -> tuple[State, Metrics]:
    """Learns from one global batch.

    Args:
        method: the network, the targets, the optimiser and the switches.
        state: the state before the update.
        frozen: the weights that never change.
        views: the whole views `[batch, height, width, channels]` and then any sampled crops
            `[batch * crops, height, width, channels]`, normalised. For a backbone that
            `takes_activations`, they have been through its frozen blocks.
        ids: `[batch]`, the images' ids.
        orders: `[keys, batch]`, the order in which the target sees the batch for each key.
        shard: splits a batch over the devices.

    Returns:
        The state after the update, and scalars to log.
    """
    chex.assert_shape(list(views[: method.pairing.views]), (len(ids), None, None, None))
    chex.assert_shape(orders, (len(method.pairing.keys), len(ids)))

    # 1. Move the targets.
    momentum = method.momentum(state.step)
    state = state._replace(targets=move_targets(state.targets, state.params, momentum))

    # 2. Keys.
    encoded = {
        key: encode_keys(
            method.targets[key.target], state, frozen, views[key.view], ids, order, shard
        )
        for key, order in zip(method.pairing.keys, orders, strict=True)
    }
    keys = {key: each.keys for key, each in encoded.items()}

    # Each device gets all keys. Joined to split ones, a queue would be split and gathered again.
    gathered = {key: shard(vectors, whole=True) for key, vectors in keys.items()}

    def total_loss(params: Params) -> tuple[jax.Array, tuple[Any, list[Metrics]]]:
        losses, metrics, variables = [], [], state.variables(frozen, params)
        for source in method.pairing.queries:
            # 3. Queries.
            inputs = [views[i] for i in source.views]
            (queries, features), changed = method.network.apply(
                variables, inputs, source.variant, method=encode_queries, mutable=["batch_stats"]
            )
            variables = {**variables, **changed}
            # 4. Loss: a term for each key that they meet.
            for key in source.keys:
                target = method.targets[key.target]
                negatives = _negatives(method, state.queues, key.target, gathered[key], ids)
                term = target.objective(queries[target.head], keys[key], negatives)
                losses.append(source.weight * target.weight * term.loss)
                metrics.append(term.metrics)
                if method.feature_weight and (theirs := encoded[key].features) is not None:
                    direct = feature_loss(features, shard(theirs, whole=True))
                    losses.append(source.weight * method.feature_weight(state.step) * direct)
        return method.loss_scale * jnp.stack(losses).sum(), (variables["batch_stats"], metrics)

    # 5. Update the online network.
    (loss, (batch_stats, terms)), grads = jax.value_and_grad(total_loss, has_aux=True)(state.params)
    updates, opt_state = method.optimizer.update(grads, state.opt_state, state.params)
    params: Any = optax.apply_updates(state.params, updates)

    # 6. Enqueue the keys.
    newest = [
        next(gathered[key] for key in keys if key.target == i) for i in range(len(method.targets))
    ]
    queues = None if state.queues is None else enqueue(state.queues, newest, shard(ids, whole=True))

    metrics = _averaged(terms) | {
        "loss": loss,
        "key_spread": spread(newest[0]),
        "learning_rate": jnp.asarray(method.rate(state.step)),
    }
    return State(state.step + 1, params, batch_stats, opt_state, state.targets, queues), metrics


def encode_keys(
    target: Target,
    state: State,
    frozen: Frozen,
    view: jax.Array,
    ids: jax.Array,
    order: jax.Array,
    shard: Shard,
) -> Encoded:
    """In the batch's own order, and with keys of unit length."""

    def encode_in(arrange: Callable[[jax.Array], jax.Array], restore: Any) -> Encoded:
        # Without `shard`, every device would encode the whole shuffled batch.
        keys, features = target.encode(state, frozen, shard(arrange(view)), arrange(ids))
        encoded: Encoded = jax.tree.map(restore, Encoded(normalise(keys), features))
        return encoded

    if groups := target.interleaved:  # each device sends only its own rows, once
        return encode_in(
            lambda rows: _interleave(rows, groups),
            lambda rows: shard(_interleave(rows, len(rows) // groups)),
        )
    if target.shuffled:
        return encode_in(lambda rows: rows[order], lambda rows: shard(rows[jnp.argsort(order)]))
    return encode_in(lambda rows: rows, shard)  # indexing would send the whole view to every device


def _interleave(rows: jax.Array, groups: int) -> jax.Array:
    return rows.reshape(groups, -1, *rows.shape[1:]).swapaxes(0, 1).reshape(rows.shape)


def encode_queries(
    network: Network, inputs: Sequence[jax.Array], variant: Variant
) -> tuple[dict[str, jax.Array], jax.Array]:
    """Fast-MoCo's divide, encode and combine, and then one call of the heads.

    Args:
        network: the online network, bound to its weights.
        inputs: one whole view, or the crops of each of the variant's samples.
        variant: the grid, and how many patches make a query.

    Returns:
        For each head, unit vectors `[batch, queries of an image, dimensions]`. And likewise
        the features that they come from.
    """
    backbone, features = network.backbone, []
    for images in inputs:
        patches = divide(backbone.embed(images), *variant.grid)
        encoded = encode(backbone, patches, variant)
        features.append(encoded.reshape(-1, variant.patches // len(inputs), backbone.features))
    combined = combine(jnp.concatenate(features, axis=1), variant.subset)
    queries = network.queries(combined.reshape(-1, backbone.features))
    shape = *combined.shape[:2], -1
    return {head: normalise(x).reshape(shape) for head, x in queries.items()}, combined


def _negatives(
    method: Method, queues: Queues | None, target: int, keys: jax.Array, ids: jax.Array
) -> Negatives:
    in_batch = jnp.eye(len(keys), dtype=bool)
    if queues is None:
        return Negatives(keys, in_batch)
    queue, own = queues.keys[target], (ids[:, None] == queues.owners) & method.mask_own_image
    if method.batch_negatives:
        return Negatives(jnp.concatenate([keys, queue]), jnp.concatenate([in_batch, own], axis=1))
    return Negatives(queue, own if method.mask_own_image else None)


def _averaged(terms: Sequence[Metrics]) -> Metrics:
    """Each metric's mean over the terms that have it."""
    names = sorted({name for term in terms for name in term})
    return {name: jnp.stack([t[name] for t in terms if name in t]).mean() for name in names}
