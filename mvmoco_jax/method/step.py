"""The first state, and the training step: draw the batch's views, then update."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from mvmoco_jax.augment.recipes import InputFormat, Source, View, draw_view
from mvmoco_jax.method.ema import followed
from mvmoco_jax.method.feeds import Crops, Feed, KeptViews, Shard
from mvmoco_jax.method.method import Method
from mvmoco_jax.method.objectives import Metrics
from mvmoco_jax.method.queue import random_queues
from mvmoco_jax.method.state import Frozen, State, freeze
from mvmoco_jax.method.update import update
from mvmoco_jax.models.backbone import Backbone, Variables

MAX_DISPATCH_STEPS = 256  # in one call of `repeat`

Step = Callable[[State, Frozen, Feed, jax.Array], tuple[State, Metrics]]


def initial_state(
    method: Method, channels: int, key: jax.Array, backbone: Variables | None = None
) -> tuple[State, Frozen]:
    """Random weights, but for a pretrained `backbone`."""
    weights_key, queues_key = jax.random.split(key)
    whole = method.network.backbone.clone(takes_activations=False)
    queries, variables = method.network.clone(backbone=whole).init_with_output(
        weights_key, whole.example(channels)
    )
    params, batch_stats = dict(variables["params"]), dict(variables.get("batch_stats", {}))
    if backbone is not None:
        params["backbone"] = backbone["params"]
        if "batch_stats" in backbone:
            batch_stats["backbone"] = backbone["batch_stats"]
    params, frozen = freeze(params, whole.frozen)
    queues = None
    if method.queue_size is not None:
        widths = [queries[target.head].shape[-1] for target in method.targets]
        queues = random_queues(queues_key, method.queue_size, widths)
    state = State(
        step=jnp.zeros((), jnp.int32),
        params=params,
        batch_stats=batch_stats,
        opt_state=method.optimizer.init(params),
        # Real copies, because a buffer can be donated only once.
        targets=tuple(jax.tree.map(jnp.copy, followed(params)) for _ in range(method.ema_copies)),
        queues=queues,
    )
    return state, frozen


def draw(
    method: Method,
    views: Sequence[View],
    inputs: InputFormat,
    key: jax.Array,
    sources: Sequence[Source],
) -> tuple[list[jax.Array], jax.Array]:
    """All of a step's randomness: each view's pixels, and an order for each target call."""
    order_key, *view_keys = jax.random.split(key, 1 + len(views))
    drawn = [draw_view(*each, inputs) for each in zip(view_keys, sources, views, strict=True)]
    return drawn, _orders(method, order_key, len(drawn[0]))


def _orders(method: Method, key: jax.Array, batch_size: int) -> jax.Array:
    orders = jnp.tile(jnp.arange(batch_size), (len(method.pairing.keys), 1))
    if any(target.shuffled for target in method.targets):
        orders = jax.random.permutation(key, orders, axis=1, independent=True)
    return orders


def train_step(
    method: Method,
    views: Sequence[View],
    inputs: InputFormat,
    shard: Shard,
    state: State,
    frozen: Frozen,
    feed: Feed,
    key: jax.Array,
) -> tuple[State, Metrics]:
    """Written for the global batch, so any number of devices computes the same step."""
    key, backbone = jax.random.fold_in(key, state.step), method.network.backbone
    drawn: list[Any]
    if isinstance(feed, KeptViews):
        order_key, key = jax.random.split(key)
        ids, drawn = feed.draw(state.step, key, len(views), shard)
        return update(
            method, state, frozen, drawn, ids, _orders(method, order_key, len(ids)), shard
        )
    ids, sources = feed.batch(state.step, views, shard)
    drawn, orders = draw(method, views, inputs, key, sources)
    drawn = [shard(view) for view in drawn]
    if backbone.takes_activations:  # what is frozen runs once, for the online network and targets
        variables = state.backbone(frozen)
        drawn = [backbone.apply(variables, view, method=Backbone.activations) for view in drawn]
    return update(method, state, frozen, drawn, ids, orders, shard)


def repeat(
    step: Step, state: State, frozen: Frozen, feed: Feed, key: jax.Array, count: jax.Array
) -> tuple[State, Metrics]:
    """Takes `count` steps on one feed. Their metrics fill the start of `[MAX_DISPATCH_STEPS]`.

    `count` is traced, so one compiled program can stop at any step.
    """
    traced_once: Any = jax.jit(step, inline=True)
    _, names = traced_once.eval_shape(state, frozen, feed, key)

    def body(i: jax.Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = traced_once(carry[0], frozen, feed, key)
        return state, {name: carry[1][name].at[i].set(metrics[name]) for name in names}

    history = {name: jnp.zeros(MAX_DISPATCH_STEPS) for name in names}
    if isinstance(feed, Crops):
        # It holds one batch. A loop would make the host wait for a GPU, and copy the next one late.
        return body(jnp.zeros((), int), (state, history))
    result: tuple[State, Metrics] = jax.lax.fori_loop(0, count, body, (state, history))
    return result
