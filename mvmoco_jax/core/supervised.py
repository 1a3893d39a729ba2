"""Learning from labels, for the papers' linear probes and for fine-tuning."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mvmoco_jax.augment.recipes import InputFormat, View, draw_view
from mvmoco_jax.core.ema import Params
from mvmoco_jax.core.feeds import Feed, Shard
from mvmoco_jax.core.state import State
from mvmoco_jax.core.update import Metrics
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.weights import Variables

METRICS = ("loss", "train_top1", "learning_rate")


@dataclass(frozen=True)
class Classifier:
    backbone: Backbone
    classes: int
    head_start: jax.nn.initializers.Initializer
    direction: optax.GradientTransformation
    rate: optax.Schedule  # the head's
    backbone_share: float  # of that rate; 0 freezes its weights and statistics

    @property
    def optimizer(self) -> optax.GradientTransformation:
        def at(share: float) -> optax.GradientTransformation:
            rate = optax.scale_by_learning_rate(lambda step: share * self.rate(step))
            return optax.chain(self.direction, rate) if share else optax.set_to_zero()

        parts = {"backbone": at(self.backbone_share), "head": at(1)}
        return optax.partition(parts, {part: part for part in parts})


def initial_state(classifier: Classifier, key: jax.Array, backbone: Variables) -> State:
    kernel = classifier.head_start(key, (classifier.backbone.features, classifier.classes))
    head = {"kernel": kernel, "bias": jnp.zeros(classifier.classes)}
    params, statistics = {"backbone": backbone["params"], "head": head}, backbone["batch_stats"]
    optimizer = classifier.optimizer.init(params)
    # A copy, because the step donates its state.
    state = State(jnp.zeros((), jnp.int32), params, {"backbone": statistics}, optimizer, (), None)
    copy: State = jax.tree.map(jnp.copy, state)
    return copy


def logits(params: Params, features: jax.typing.ArrayLike) -> jax.Array:
    head = params["head"]
    result: jax.Array = jnp.dot(features, head["kernel"], precision="highest") + head["bias"]
    return result


def update(
    classifier: Classifier, state: State, images: jax.Array, labels: jax.Array
) -> tuple[State, Metrics]:
    """One step down the mean cross-entropy."""
    tuned = classifier.backbone_share > 0

    def objective(params: Params) -> tuple[jax.Array, tuple[Any, jax.Array]]:
        variables = {**state.backbone, "params": params["backbone"]}
        features, changed = classifier.backbone.apply(
            variables, images, train=tuned, mutable=["batch_stats"]
        )
        scores = logits(params, features if tuned else jax.lax.stop_gradient(features))
        loss = optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()
        return loss, (changed["batch_stats"], 100 * jnp.mean(scores.argmax(axis=1) == labels))

    (loss, (statistics, top1)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    updates, optimizer = classifier.optimizer.update(grads, state.optimizer, state.params)
    params: Any = optax.apply_updates(state.params, updates)
    rate = jnp.asarray(classifier.rate(state.step))
    state = State(state.step + 1, params, {"backbone": statistics}, optimizer, (), None)
    return state, {"loss": loss, "train_top1": top1, "learning_rate": rate}


def train_step(
    classifier: Classifier,
    view: View,
    inputs: InputFormat,
    labels: jax.typing.ArrayLike,
    shard: Shard,
    state: State,
    feed: Feed,
    key: jax.Array,
) -> tuple[State, Metrics]:
    ids, (source,) = feed.batch(state.step, [view], shard)
    images = draw_view(jax.random.fold_in(key, state.step), source, view, inputs)
    return update(classifier, state, shard(images), jnp.asarray(labels)[ids])
