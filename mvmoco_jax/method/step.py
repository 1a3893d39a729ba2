"""The first state, and the training step: draw the batch's views, then update."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from mvmoco_jax.augment.recipes import InputFormat, Source, View, draw_view
from mvmoco_jax.method.ema import followed
from mvmoco_jax.method.feeds import Feed, Shard
from mvmoco_jax.method.method import Method
from mvmoco_jax.method.objectives import Metrics
from mvmoco_jax.method.queue import random_queues
from mvmoco_jax.method.state import Frozen, State, freeze
from mvmoco_jax.method.update import update
from mvmoco_jax.models.backbone import Variables

MAX_DISPATCH_STEPS = 256  # in one call of `repeat`

Step = Callable[[State, Frozen, Feed, jax.Array], tuple[State, Metrics]]


def initial_state(
    method: Method, channels: int, key: jax.Array, backbone: Variables | None = None
) -> tuple[State, Frozen]:
    """Random weights, but for a pretrained `backbone`."""
    weights_key, queues_key = jax.random.split(key)
    example = method.network.backbone.example(channels)
    queries, variables = method.network.init_with_output(weights_key, example)
    params, batch_stats = dict(variables["params"]), dict(variables.get("batch_stats", {}))
    if backbone is not None:
        params["backbone"] = backbone["params"]
        if "batch_stats" in backbone:
            batch_stats["backbone"] = backbone["batch_stats"]
    params, frozen = freeze(params, method.network.backbone.frozen)
    queues = None
    if method.queue_size is not None:
        queues = random_queues(
            queues_key, len(method.targets), method.queue_size, queries.shape[-1]
        )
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
    orders = jnp.tile(jnp.arange(len(drawn[0])), (len(method.pairing.keys), 1))
    if any(target.shuffled for target in method.targets):
        orders = jax.random.permutation(order_key, orders, axis=1, independent=True)
    return drawn, orders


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
    ids, sources = feed.batch(state.step, views, shard)
    drawn, orders = draw(method, views, inputs, jax.random.fold_in(key, state.step), sources)
    return update(method, state, frozen, [shard(view) for view in drawn], ids, orders, shard)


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
    result: tuple[State, Metrics] = jax.lax.fori_loop(0, count, body, (state, history))
    return result
