"""The contrastive loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Term(NamedTuple):
    loss: jax.Array
    accuracy: jax.Array  # the share of queries nearer to their own key than to any negative


def normalise(vectors: jax.Array) -> jax.Array:
    """Scales the last axis to unit length. A zero vector stays zero, with a finite gradient."""
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.sum(vectors**2, -1, keepdims=True), 1e-24))


def spread(embeddings: jax.Array) -> jax.Array:
    """Unit vectors' root mean square distance from their mean: 0 if all are the same, at most 1."""
    return jnp.sqrt(embeddings.var(axis=0).sum())


def info_nce(
    queries: jax.Array,
    keys: jax.Array,
    negatives: jax.Array,
    excluded: jax.Array | None,
    temperature: float,
) -> Term:
    """The mean over queries of -log(exp(q·k / τ) / (exp(q·k / τ) + Σ_n exp(q·n / τ))).

    Args:
        queries: `[images, queries of an image, dimensions]`.
        keys: `[images, dimensions]`, each image's positive.
        negatives: `[negatives, dimensions]`.
        excluded: `[images, negatives]`, true where a negative does not count for an image.
        temperature: τ.
    """
    queries = queries / temperature
    positive = jnp.sum(queries * keys[:, None], axis=-1)
    negative = jnp.einsum("isd,nd->isn", queries, negatives, precision="highest")
    if excluded is not None:
        negative = jnp.where(excluded[:, None], -jnp.inf, negative)
    loss = jnp.logaddexp(positive, jax.nn.logsumexp(negative, axis=-1)) - positive
    return Term(loss.mean(), jnp.mean(positive > negative.max(axis=-1)))
