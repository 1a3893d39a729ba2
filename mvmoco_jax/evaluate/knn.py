"""The weighted nearest-neighbour classifier."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mvmoco_jax.method.objectives import normalise

TEMPERATURE = 0.1
_BLOCK = 256  # test images at a time, so that the whole similarity matrix never exists


def knn_predict(
    train: ArrayLike, labels: ArrayLike, test: ArrayLike, classes: int, neighbours: int
) -> np.ndarray:
    """Each test row's class, by votes weighted exp(cosine similarity / 0.1).

    At most a tenth of the training images vote, or on a small set every class would.
    """
    neighbours = min(neighbours, max(np.size(labels) // 10, 1))
    return np.asarray(_predict(train, labels, test, classes, neighbours))


@partial(jax.jit, static_argnames=("classes", "neighbours"))
def _predict(
    train: jax.Array, labels: jax.Array, test: jax.Array, classes: int, neighbours: int
) -> jax.Array:
    train = normalise(train)

    def vote(row: jax.Array) -> jax.Array:
        similarity, nearest = jax.lax.top_k(jnp.dot(train, row, precision="highest"), neighbours)
        votes = jnp.zeros(classes).at[labels[nearest]].add(jnp.exp(similarity / TEMPERATURE))
        return votes.argmax()

    winners: jax.Array = jax.lax.map(vote, normalise(test), batch_size=_BLOCK)
    return winners
