"""Scores by nearest neighbours: the weighted classifier, and retrieval."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mvmoco_jax.method.objectives import normalise

TEMPERATURE = 0.1
_USUAL_VOTERS, _RETRIEVED = 20, 10
_BLOCK = 256  # test images at a time, so that the whole similarity matrix never exists


def knn_predict(
    train: ArrayLike, labels: ArrayLike, test: ArrayLike, classes: int, neighbours: int
) -> np.ndarray:
    """Each test row's class, by votes weighted exp(cosine similarity / 0.1)."""
    return np.asarray(_predict(train, labels, test, classes, neighbours))


def voters(labels: np.ndarray, setting: int | str) -> int:
    """At most a tenth of the training images, or on a small set every class would vote.

    "auto" also takes at most half of a small class, which could otherwise never win. A quarter of
    the classes may be smaller still, so that a stray one does not decide.
    """
    if isinstance(setting, str):
        sizes = np.unique(labels, return_counts=True)[1]
        setting = min(_USUAL_VOTERS, int(np.quantile(sizes, 0.25, method="lower")) // 2)
    return max(min(setting, len(labels) // 10), 1)


def retrieval_precision(
    train: ArrayLike, labels: np.ndarray, test: ArrayLike, truth: np.ndarray
) -> np.ndarray:
    """For each test row, the share of its 10 nearest training rows that have its class.

    Of a class with fewer rows than that, only so many are retrieved.
    """
    rows = nearest(train, test, min(_RETRIEVED, len(labels)))[1]
    wanted = np.bincount(labels, minlength=truth.max() + 1)[truth].clip(1, _RETRIEVED)
    hits = (labels[rows] == truth[:, None]) & (np.arange(rows.shape[1]) < wanted[:, None])
    return np.asarray(hits.sum(axis=1) / wanted)


def nearest_others(features: np.ndarray, count: int) -> np.ndarray:
    """For each row, the indices of its nearest other rows."""
    rows = nearest(features, features, count + 1)[1]
    is_itself = rows == np.arange(len(features))[:, None]  # not first, if it has copies
    order = np.argsort(is_itself, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(rows, order, axis=1)


def nearest(train: ArrayLike, test: ArrayLike, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosine similarities and the rows of each test row's nearest, in order."""
    similarities, rows = _nearest(train, test, count)
    return np.asarray(similarities), np.asarray(rows)


@partial(jax.jit, static_argnames="count")
def _nearest(train: jax.Array, test: jax.Array, count: int) -> Any:
    search = partial(_search, normalise(train), count)
    return jax.lax.map(search, normalise(test), batch_size=_BLOCK)


def _search(train: jax.Array, count: int, row: jax.Array) -> Any:
    return jax.lax.top_k(jnp.dot(train, row, precision="highest"), count)


@partial(jax.jit, static_argnames=("classes", "neighbours"))
def _predict(
    train: jax.Array, labels: jax.Array, test: jax.Array, classes: int, neighbours: int
) -> jax.Array:
    train = normalise(train)

    def vote(row: jax.Array) -> jax.Array:
        similarity, rows = _search(train, neighbours, row)
        votes = jnp.zeros(classes).at[labels[rows]].add(jnp.exp(similarity / TEMPERATURE))
        return votes.argmax()

    winners: jax.Array = jax.lax.map(vote, normalise(test), batch_size=_BLOCK)
    return winners
