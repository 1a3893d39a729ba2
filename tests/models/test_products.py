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
