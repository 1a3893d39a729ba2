"""The quick linear probe: logistic regression on standardised features."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
_HELD_OUT = 0.2
_MAX_ITERATIONS = 300
_TOLERANCE = 1e-4  # of the gradient's largest entry

Linear = tuple[jax.Array, jax.Array]  # weights and biases


def linear_predict(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, classes: int
) -> np.ndarray:
    """Each test row's class. The penalty is the one that does best on held-out training rows."""
    mean, std = train.mean(axis=0, dtype=np.float64), train.std(axis=0, dtype=np.float64)
    # A feature that is constant but for rounding must not be blown up.
    std = np.where(std > 1e-6 * np.abs(mean), std, np.inf)
    features, test_features = (jnp.asarray((x - mean) / std, jnp.float32) for x in (train, test))
    held_out = np.random.RandomState(0).permutation(len(train)) < _HELD_OUT * len(train)

    model = (jnp.zeros((train.shape[1], classes)), jnp.zeros(classes))
    trials = []
    for penalty in PENALTIES:  # each starts from the solution before it
        model = fit_logistic(model, features, labels, ~held_out, penalty)
        correct = np.sum((_classify(model, features) == labels)[held_out])
        trials.append((correct, penalty, model))
    _, penalty, model = max(trials, key=lambda trial: trial[0])
    model = fit_logistic(model, features, labels, np.ones_like(held_out), penalty)
    return _classify(model, test_features)


@jax.jit
def fit_logistic(
    start: Linear, features: jax.Array, labels: jax.Array, used: jax.Array, penalty: float
) -> Linear:
    """Minimises the mean cross-entropy of the `used` rows plus penalty / 2 · |W|², by L-BFGS."""

    def objective(model: Linear) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(_logits(model, features), labels)
        return jnp.mean(losses, where=used) + penalty / 2 * jnp.sum(model[0] ** 2)

    solver = optax.lbfgs()

    def iterate(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        model, state = carry
        value, grad = optax.value_and_grad_from_state(objective)(model, state=state)
        updates, state = solver.update(
            grad, state, model, value=value, grad=grad, value_fn=objective
        )
        return optax.apply_updates(model, updates), state

    def unfinished(carry: tuple[Any, Any]) -> jax.Array:
        count, grad = optax.tree.get(carry[1], "count"), optax.tree.get(carry[1], "grad")
        steep = optax.tree.norm(grad, ord="inf") > _TOLERANCE
        return jnp.logical_or(count == 0, steep & (count < _MAX_ITERATIONS))

    model: Linear = jax.lax.while_loop(unfinished, iterate, (start, solver.init(start)))[0]
    return model


def _logits(model: Linear, features: jax.Array) -> jax.Array:
    return jnp.dot(features, model[0], precision="highest") + model[1]


def _classify(model: Linear, features: jax.Array) -> np.ndarray:
    return np.asarray(_logits(model, features).argmax(axis=1))
