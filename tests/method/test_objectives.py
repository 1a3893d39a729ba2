import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mvmoco_jax.method.objectives import Negatives, byol, info_nce, normalise

RIGHT, UP, LEFT = [1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]


def test_loss_and_accuracy_by_hand():
    queries, keys, negatives = jnp.array([[RIGHT, UP]]), jnp.array([RIGHT]), jnp.array([UP, LEFT])
    term = info_nce(queries, keys, Negatives(negatives), temperature=0.5)
    first = math.log(math.exp(2) + 1 + math.exp(-2)) - 2
    second = math.log(1 + math.exp(2) + 1)
    assert term.loss == pytest.approx((first + second) / 2)
    assert term.metrics == {"own_key_top1": 50}


def test_an_excluded_negative_counts_for_nothing():
    queries, keys, negatives = jnp.array([[UP]]), jnp.array([RIGHT]), jnp.array([UP, [0.0, -1.0]])
    term = info_nce(
        queries, keys, Negatives(negatives, jnp.array([[True, False]])), temperature=1.0
    )
    assert term.loss == pytest.approx(math.log(1 + math.exp(-1)))
    assert term.metrics == {"own_key_top1": 100}


def test_identical_embeddings_are_not_counted_as_right():
    term = info_nce(jnp.array([[UP]]), jnp.array([UP]), Negatives(jnp.array([UP] * 9)), 0.2)
    assert term.loss == pytest.approx(math.log(10))
    assert term.metrics == {"own_key_top1": 0}


def test_byol_is_the_squared_distance_whatever_the_negatives():
    queries, keys = jnp.array([[RIGHT, UP, LEFT]]), jnp.array([RIGHT])
    for negative in (UP, LEFT):
        term = byol(queries, keys, Negatives(jnp.array([negative])), temperature=0.5)
        assert term.loss == pytest.approx((0 + 2 + 4) / 3)


def test_a_zero_vector_has_a_finite_gradient():
    assert np.isfinite(jax.grad(lambda x: normalise(x).sum())(jnp.zeros(3))).all()
