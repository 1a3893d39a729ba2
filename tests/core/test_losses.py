import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mvmoco_jax.core.losses import info_nce, normalise

RIGHT, UP, LEFT = [1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]


def test_loss_and_accuracy_by_hand():
    queries, keys, negatives = jnp.array([[RIGHT, UP]]), jnp.array([RIGHT]), jnp.array([UP, LEFT])
    term = info_nce(queries, keys, negatives, None, temperature=0.5)
    first = math.log(math.exp(2) + 1 + math.exp(-2)) - 2
    second = math.log(1 + math.exp(2) + 1)
    assert term.loss == pytest.approx((first + second) / 2)
    assert term.accuracy == 0.5


def test_an_excluded_negative_counts_for_nothing():
    queries, keys, negatives = jnp.array([[UP]]), jnp.array([RIGHT]), jnp.array([UP, [0.0, -1.0]])
    term = info_nce(queries, keys, negatives, jnp.array([[True, False]]), temperature=1.0)
    assert term.loss == pytest.approx(math.log(1 + math.exp(-1)))
    assert term.accuracy == 1


def test_identical_embeddings_are_not_counted_as_right():
    term = info_nce(jnp.array([[UP]]), jnp.array([UP]), jnp.array([UP] * 9), None, 0.2)
    assert term.loss == pytest.approx(math.log(10))
    assert term.accuracy == 0


def test_a_zero_vector_has_a_finite_gradient():
    assert np.isfinite(jax.grad(lambda x: normalise(x).sum())(jnp.zeros(3))).all()
