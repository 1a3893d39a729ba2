"""Every random choice derives from the seed and the step, so a checkpoint needs no generator."""

from enum import IntEnum

import jax


class Stream(IntEnum):
    """Stored runs depend on these numbers."""

    INITIAL_STATE = 0
    EPOCH_ORDER = 1
    STEP = 2
    CLASSIFIER = 3
    KEPT_VIEWS = 4


def stream_key(seed: int, stream: Stream) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), stream)
