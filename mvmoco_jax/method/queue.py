"""Ring queues of past keys, one for each target, written in step."""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from mvmoco_jax.method.objectives import normalise

NO_IMAGE = -1


class Queues(NamedTuple):
    keys: tuple[jax.Array, ...]  # [length, dimensions] for each target
    owners: jax.Array  # [length], the id of the image behind each row
    cursor: jax.Array  # the next row to write


def random_queues(key: jax.Array, length: int, widths: Sequence[int]) -> Queues:
    """One for each width. A narrower one takes the first of the widest's columns."""
    drawn = jax.random.normal(key, (len(widths), length, max(widths)))
    return Queues(
        keys=tuple(normalise(drawn[i, :, :width]) for i, width in enumerate(widths)),
        owners=jnp.full(length, NO_IMAGE, jnp.int32),
        cursor=jnp.zeros((), jnp.int32),
    )


def ring_write(ring: jax.Array, rows: jax.Array, cursor: jax.Array) -> jax.Array:
    """Writes `rows` from `cursor` on, continuing at the ring's start.

    `dynamic_update_slice` clamps instead of wrapping. So two windows of `len(rows)` are
    rewritten, one at the cursor and one at the start, each keeping the rows that the write does
    not reach. The cost does not depend on the ring's length.
    """
    length, count = len(ring), len(rows)
    for start in (jnp.minimum(cursor, length - count), jnp.zeros_like(cursor)):
        source = (start + jnp.arange(count) - cursor) % length
        reached = jnp.expand_dims(source < count, range(1, rows.ndim))
        old = jax.lax.dynamic_slice_in_dim(ring, start, count)
        window = jnp.where(reached, rows[source % count], old)
        ring = jax.lax.dynamic_update_slice_in_dim(ring, window, start, axis=0)
    return ring


def enqueue(queues: Queues, keys: list[jax.Array], ids: jax.Array) -> Queues:
    """Writes each target's keys `[batch, dimensions]` over its oldest, with their images' ids."""
    chex.assert_shape(keys, (len(ids), None))
    pairs = zip(queues.keys, keys, strict=True)
    return Queues(
        keys=tuple(ring_write(ring, rows, queues.cursor) for ring, rows in pairs),
        owners=ring_write(queues.owners, ids, queues.cursor),
        cursor=(queues.cursor + len(ids)) % len(queues.owners),
    )
