"""The quick linear probe: logistic regression on standardised features.

Images go through in blocks, so that no array has a row for each image and a column for each class.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mvmoco_jax.terminal import progress

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
_HELD_OUT = 0.2
_MAX_ITERATIONS = 300
_TOLERANCE = 1e-4  # of the gradient's largest entry
_MAX_LOGITS = 2**22  # in a block

Linear = tuple[jax.Array, jax.Array]  # weights [features, classes] and biases


class Blocks(NamedTuple):
    """Rows in equal blocks, padded with some that have no weight."""

    features: jax.Array  # [blocks, rows, features]
    labels: jax.Array  # [blocks, rows]
    weights: jax.Array  # [blocks, rows], each row's share of the loss

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, classes: int) -> "Blocks":
        count = -(-len(features) // _block_rows(classes))
        rows = -(-len(features) // count)

        def blocked(x: np.ndarray) -> jax.Array:
            padded = np.pad(x, [(0, count * rows - len(x))] + [(0, 0)] * (x.ndim - 1))
            return jnp.asarray(padded.reshape(count, rows, *x.shape[1:]))

        weights = np.full(len(features), 1 / len(features), np.float32)
        return cls(blocked(features), blocked(labels), blocked(weights))

    def only(self, used: np.ndarray) -> "Blocks":
        weights = np.pad(used / used.sum(), (0, self.weights.size - len(used)))
        return self._replace(weights=jnp.asarray(weights.reshape(self.weights.shape), jnp.float32))


class Probe(NamedTuple):
    mean: np.ndarray  # of each feature
    std: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> Iterator[np.ndarray]:
        model = jnp.asarray(self.kernel), jnp.asarray(self.bias)
        return logits_in_blocks(model, standardised(features, self.mean, self.std))

    def classify(self, features: np.ndarray) -> np.ndarray:
        return np.concatenate([logits.argmax(axis=1) for logits in self.logits(features)])


def moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, std = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    # A feature that is constant but for rounding must not be blown up.
    return mean, np.where(std > 1e-6 * np.abs(mean), std, np.inf)


def standardised(features: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    return np.asarray((features - mean) / std, np.float32)


def fit_probe(train: np.ndarray, labels: np.ndarray, classes: int) -> Probe:
    """The penalty is the one that does best on held-out training rows."""
    mean, std = moments(train)
    train = standardised(train, mean, std)
    held_out = np.random.RandomState(0).permutation(len(train)) < _HELD_OUT * len(train)
    blocks = Blocks.of(train, labels, classes)
    model = (jnp.zeros((train.shape[1], classes)), jnp.zeros(classes))

    with progress("Fitting the linear probe", (len(PENALTIES) + 1) * _MAX_ITERATIONS) as report:

        def fit(number: int, start: Linear, rows: Blocks, penalty: float) -> Linear:
            done = number * _MAX_ITERATIONS
            return fit_logistic(start, rows, penalty, lambda iteration: report(done + iteration))

        kept, best = blocks.only(~held_out), (-1, PENALTIES[0], model)
        for number, penalty in enumerate(PENALTIES):  # each starts from the solution before it
            model = fit(number, model, kept, penalty)
            correct = np.sum(_classify(model, train[held_out]) == labels[held_out])
            best = max(best, (int(correct), penalty, model), key=lambda trial: trial[0])
        _, penalty, model = best
        return Probe(mean, std, *map(np.asarray, fit(len(PENALTIES), model, blocks, penalty)))


def fit_logistic(
    model: Linear, blocks: Blocks, penalty: float, report: Callable[[int], None] = lambda _: None
) -> Linear:
    """Minimises the weighted cross-entropy plus penalty / 2 · |W|², by L-BFGS from `model`."""
    state = _start(model)
    for iteration in range(1, _MAX_ITERATIONS + 1):
        model, state, steepness = _iterate(model, state, blocks, penalty)
        report(iteration)
        if not steepness > _TOLERANCE:
            break
    return model


def logits_in_blocks(model: Linear, features: np.ndarray) -> Iterator[np.ndarray]:
    rows = _block_rows(len(model[1]))
    for start in range(0, len(features), rows):
        yield np.asarray(_logits(model, features[start : start + rows]))


@jax.jit
def _start(model: Linear) -> Any:
    # Without weak types, the first iteration's program serves for the rest.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), optax.lbfgs().init(model))


@partial(jax.jit, donate_argnums=1)
def _iterate(model: Linear, state: Any, blocks: Blocks, penalty: float) -> tuple[Any, Any, Any]:
    def objective(model: Linear) -> Any:
        return _cross_entropy(model, blocks) + penalty / 2 * jnp.sum(model[0] ** 2)

    value, grad = optax.value_and_grad_from_state(objective)(model, state=state)
    updates, state = optax.lbfgs().update(
        grad, state, model, value=value, grad=grad, value_fn=objective
    )
    steepness = optax.tree.norm(optax.tree.get(state, "grad"), ord="inf")
    return optax.apply_updates(model, updates), state, steepness


@jax.custom_vjp
def _cross_entropy(model: Linear, blocks: Blocks) -> Any:
    """Its gradient is summed on the way. JAX's own would keep every block's logits."""
    return _cross_entropy_and_gradient(model, blocks)[0]


def _cross_entropy_and_gradient(model: Linear, blocks: Blocks) -> Any:
    def loss(model: Linear, block: Blocks) -> jax.Array:
        logits = _logits(model, block.features)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, block.labels)
        return jnp.sum(block.weights * losses)

    def add(total: Any, block: Blocks) -> tuple[Any, None]:
        return optax.tree.add(total, jax.value_and_grad(loss)(model, block)), None

    return jax.lax.scan(add, (jnp.zeros(()), optax.tree.zeros_like(model)), blocks)[0]


_cross_entropy.defvjp(
    _cross_entropy_and_gradient, lambda grad, scale: (optax.tree.scale(scale, grad), None)
)


def _block_rows(classes: int) -> int:
    return max(_MAX_LOGITS // classes, 1)


@jax.jit
def _logits(model: Linear, features: jax.Array) -> jax.Array:
    return jnp.dot(features, model[0], precision="highest") + model[1]


def _classify(model: Linear, features: np.ndarray) -> np.ndarray:
    return np.concatenate([logits.argmax(axis=1) for logits in logits_in_blocks(model, features)])
