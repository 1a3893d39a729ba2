"""Learning from labels, for the papers' linear probes and for fine-tuning."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mvmoco_jax.augment.recipes import InputFormat, View, draw_view
from mvmoco_jax.method.feeds import Crops, Epoch, Shard
from mvmoco_jax.method.objectives import Metrics
from mvmoco_jax.method.state import Frozen, Params, State, freeze
from mvmoco_jax.models.backbone import Backbone, Variables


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


def initial_state(
    classifier: Classifier, key: jax.Array, backbone: Variables
) -> tuple[State, Frozen]:
    kernel = classifier.head_start(key, (classifier.backbone.features, classifier.classes))
    head = {"kernel": kernel, "bias": jnp.zeros(classifier.classes)}
    layers = () if classifier.backbone_share else backbone["params"]
    params, frozen = freeze({"backbone": backbone["params"], "head": head}, layers)
    statistics, opt_state = {"backbone": backbone["batch_stats"]}, classifier.optimizer.init(params)
    state = State(jnp.zeros((), jnp.int32), params, statistics, opt_state, (), None)
    return jax.tree.map(jnp.copy, state), frozen  # a copy, because the step donates its state


def _logits(params: Params, features: jax.Array) -> jax.Array:
    result: jax.Array = features @ params["head"]["kernel"] + params["head"]["bias"]
    return result


def update(
    classifier: Classifier, state: State, frozen: Frozen, images: jax.Array, labels: jax.Array
) -> tuple[State, Metrics]:
    """One step down the mean cross-entropy."""
    tuned = classifier.backbone_share > 0

    def objective(params: Params) -> tuple[jax.Array, tuple[Any, jax.Array]]:
        variables = state._replace(params=params).backbone(frozen)
        features, changed = classifier.backbone.apply(
            variables, images, train=tuned, mutable=["batch_stats"]
        )
        scores = _logits(params, features)
        loss = optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()
        return loss, (changed["batch_stats"], 100 * jnp.mean(scores.argmax(axis=1) == labels))

    (loss, (statistics, top1)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    updates, opt_state = classifier.optimizer.update(grads, state.opt_state, state.params)
    params: Any = optax.apply_updates(state.params, updates)
    rate = jnp.asarray(classifier.rate(state.step))
    state = State(state.step + 1, params, {"backbone": statistics}, opt_state, (), None)
    return state, {"loss": loss, "train_top1": top1, "learning_rate": rate}


def train_step(
    classifier: Classifier,
    view: View,
    inputs: InputFormat,
    labels: jax.typing.ArrayLike,
    shard: Shard,
    state: State,
    frozen: Frozen,
    feed: Epoch | Crops,
    key: jax.Array,
) -> tuple[State, Metrics]:
    ids, (source,) = feed.batch(state.step, [view], shard)
    images = draw_view(jax.random.fold_in(key, state.step), source, view, inputs)
    return update(classifier, state, frozen, shard(images), jnp.asarray(labels)[ids])
