import jax
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from mvmoco_jax.method.queue import NO_IMAGE, Queues, enqueue, random_queues


@st.composite
def rings(draw):
    length = draw(st.integers(1, 40))
    return length, draw(st.integers(1, length)), draw(st.integers(0, length - 1))


@given(rings())
@example((8, 8, 5))  # a batch as long as the ring
@example((20, 8, 16))  # a write that wraps
@example((20, 8, 12))  # a write that ends exactly at the end
def test_queues_are_rings_for_any_length_batch_and_cursor(ring):
    length, batch, cursor = ring
    random = np.random.default_rng(0)
    keys, owners = random.random((2, length, 3), np.float32), np.full(length, -1, np.int32)
    queues = Queues(tuple(keys.copy()), owners.copy(), np.int32(cursor))
    for write in range(3):
        new = random.random((2, batch, 3), np.float32)
        ids = np.arange(batch, dtype=np.int32) + 100 * write
        queues = jax.jit(enqueue)(queues, list(new), ids)
        for row in range(batch):
            keys[:, cursor], owners[cursor] = new[:, row], ids[row]
            cursor = (cursor + 1) % length
        np.testing.assert_array_equal(queues.keys, keys)
        np.testing.assert_array_equal(queues.owners, owners)
        assert queues.cursor == cursor


def test_queues_start_as_distinct_unit_vectors_of_no_image():
    queues = random_queues(jax.random.key(0), length=10, widths=[4, 4])
    rows = np.concatenate(queues.keys)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-6)
    assert len(np.unique(rows, axis=0)) == 20
    assert (queues.owners == NO_IMAGE).all()
