"""The training step: draw the batch's views, then update. Several make one dispatch."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from mvmoco_jax.augment.recipes import InputFormat, Source, View, draw_view
from mvmoco_jax.core.feeds import Feed, Shard
from mvmoco_jax.core.method import Method
from mvmoco_jax.core.state import State
from mvmoco_jax.core.update import METRICS, Metrics, update

MOST_STEPS = 256  # in one call of `repeat`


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
    if method.shuffle_keys:
        orders = jax.random.permutation(order_key, orders, axis=1, independent=True)
    return drawn, orders


def train_step(
    method: Method,
    views: Sequence[View],
    inputs: InputFormat,
    shard: Shard,
    state: State,
    feed: Feed,
    key: jax.Array,
) -> tuple[State, Metrics]:
    """Written for the global batch, so any number of devices computes the same step."""
    ids, sources = feed.batch(state.step, views, shard)
    drawn, orders = draw(method, views, inputs, jax.random.fold_in(key, state.step), sources)
    return update(method, state, [shard(view) for view in drawn], ids, orders, shard)


def repeat(
    step: Callable[[State, Feed, jax.Array], tuple[State, Metrics]],
    state: State,
    feed: Feed,
    key: jax.Array,
    count: jax.Array,
    names: Sequence[str] = METRICS,
) -> tuple[State, Metrics]:
    """Takes `count` steps on one feed, whose metrics fill the start of arrays `[MOST_STEPS]`.

    `count` is traced, so one compiled program can stop at any step.
    """

    def body(i: jax.Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = step(carry[0], feed, key)
        return state, {name: carry[1][name].at[i].set(metrics[name]) for name in names}

    history = {name: jnp.zeros(MOST_STEPS) for name in names}
    result: tuple[State, Metrics] = jax.lax.fori_loop(0, count, body, (state, history))
    return result
