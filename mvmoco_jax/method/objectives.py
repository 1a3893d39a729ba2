"""Objectives: pure functions from queries, keys and negatives to a loss and its metrics.

Each takes unit vectors, and the run's temperature by keyword:

    queries: `[images, queries of an image, dimensions]`.
    keys: `[images, dimensions]`, each image's positive.
    negatives: what each image is told apart from.

A new one is a function and an entry in `OBJECTIVES`. Its metrics are logged, averaged over terms.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

Metrics = dict[str, jax.Array]

_FEATURE_TEMPERATURE = 0.1  # stored runs depend on it


class Negatives(NamedTuple):
    vectors: jax.Array  # [negatives, dimensions]
    excluded: jax.Array | None = None  # [images, negatives], true where one does not count


class Term(NamedTuple):
    loss: jax.Array
    metrics: Metrics


Objective = Callable[[jax.Array, jax.Array, Negatives], Term]


def info_nce(queries: jax.Array, keys: jax.Array, negatives: Negatives, temperature: float) -> Term:
    """The mean over queries of -log(exp(q·k / τ) / (exp(q·k / τ) + Σ_n exp(q·n / τ))).

    As in MoCo (He and others, 2020).
    """
    positive, negative = _similarities(queries / temperature, keys, negatives)
    loss = jnp.logaddexp(positive, jax.nn.logsumexp(negative, axis=-1)) - positive
    return Term(loss.mean(), _own_key_top1(positive, negative))


def byol(queries: jax.Array, keys: jax.Array, negatives: Negatives, temperature: float) -> Term:
    """The mean over queries of |q - k|² = 2 - 2 q·k (Grill and others, 2020).

    It has no temperature, and the negatives serve only its metric.
    """
    positive, negative = _similarities(queries, keys, negatives)
    return Term(2 - 2 * positive.mean(), _own_key_top1(positive, negative))


OBJECTIVES: dict[str, Callable[..., Term]] = {"info_nce": info_nce, "byol": byol}


def feature_loss(queries: jax.Array, keys: jax.Array) -> jax.Array:
    """InfoNCE within the batch, on the backbones' own features, each side about its mean.

    It needs no head, and so teaches the backbone while the heads are still random.
    """
    queries, keys = normalise(queries - queries.mean(axis=(0, 1))), normalise(keys - keys.mean(0))
    others = Negatives(keys, jnp.eye(len(keys), dtype=bool))
    return info_nce(queries, keys, others, _FEATURE_TEMPERATURE).loss


def normalise(vectors: jax.Array) -> jax.Array:
    """Scales the last axis to unit length. A zero vector stays zero, with a finite gradient."""
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.sum(vectors**2, -1, keepdims=True), 1e-24))


def spread(embeddings: jax.Array) -> jax.Array:
    """Unit vectors' root mean square distance from their mean: 0 if all are the same, at most 1."""
    return jnp.sqrt(embeddings.var(axis=0).sum())


def _similarities(
    queries: jax.Array, keys: jax.Array, negatives: Negatives
) -> tuple[jax.Array, jax.Array]:
    """Each query's to its key `[images, queries]`, and to the negatives along a further axis."""
    chex.assert_shape(queries, (len(keys), None, keys.shape[1]))
    chex.assert_shape(negatives.vectors, (None, keys.shape[1]))
    positive = jnp.sum(queries * keys[:, None], axis=-1)
    negative = jnp.einsum("isd,nd->isn", queries, negatives.vectors)
    if negatives.excluded is not None:
        chex.assert_shape(negatives.excluded, (len(keys), len(negatives.vectors)))
        negative = jnp.where(negatives.excluded[:, None], -jnp.inf, negative)
    return positive, negative


def _own_key_top1(positive: jax.Array, negative: jax.Array) -> Metrics:
    """The percent of queries that are nearer to their own key than to any negative."""
    return {"own_key_top1": 100 * jnp.mean(positive > negative.max(axis=-1))}
