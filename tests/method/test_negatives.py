from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from mvmoco_jax.method.step import initial_state
from mvmoco_jax.method.update import update
from mvmoco_jax.models.families import BACKBONES
from tests.support import method_of, resolved
from tests.support.backbones import MeanPixel


@pytest.mark.parametrize("masked", [False, True])
def test_both_kinds_are_the_batchs_keys_and_then_the_targets_own_queue(monkeypatch, masked):
    monkeypatch.setitem(BACKBONES, "resnet10", MeanPixel)
    fields = {"method.negatives": "both", "method.mask_own_image": masked, "method.queue_size": 5}
    fields |= {"model.projector": "", "method.targets": 2}
    method = method_of(resolved("small:multiview", fields))
    state, _ = initial_state(method, 3, jax.random.key(0))
    ids, owners = np.arange(4, dtype=np.int32), np.int32([2, 9, 0, 2, -1])
    state = state._replace(queues=state.queues._replace(owners=owners))
    views = np.random.default_rng(0).normal(size=(3, 4, 1, 1, 3)).astype("f4")
    _, metrics = jax.jit(partial(update, method))(state, {}, list(views), ids, np.tile(ids, (2, 1)))

    queries, *keys = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in views[:, :, 0, 0])
    losses = []
    for own_keys, queue in zip(keys, state.queues.keys, strict=True):
        for i, query in enumerate(queries):
            logits = np.vstack([own_keys, queue[(owners != i) | (not masked)]]) @ query / 0.2
            losses.append(logsumexp(logits) - logits[i])
    assert metrics["loss"] == pytest.approx(np.mean(losses), rel=1e-5)
