"""Attention on whatever platform the tests have, against its formula."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from mvmoco_jax.models.layers import products


@pytest.mark.parametrize("asking", [65, 1])
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 0.03)])
def test_attention_is_the_weighted_mean_of_the_values(asking, dtype, tolerance):
    query, key, value = np.random.default_rng(0).standard_normal((3, 2, 65, 6, 64), np.float32)
    weights = softmax(np.einsum("iqhd,ikhd->ihqk", query[:, :asking], key) / 8, axis=-1)
    mixed = jax.jit(partial(products.attention, dtype=dtype))(query[:, :asking], key, value)
    np.testing.assert_allclose(mixed, np.einsum("ihqk,ikhd->iqhd", weights, value), atol=tolerance)


def test_attention_does_without_cudnn_where_that_refuses(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    value = np.random.default_rng(0).standard_normal((1, 5, 1, 3), np.float32)  # no head of cuDNN's
    mixed = products.attention(0 * value, value, value, jnp.bfloat16)
    np.testing.assert_allclose(mixed[0, 0], value[0].mean(axis=0), atol=0.02)
