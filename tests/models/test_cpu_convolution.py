"""The CPU's convolution against XLA's own."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.models.layers.convolution import max_pool
from mvmoco_jax.models.layers.cpu_convolution import convolve


def stock(x, kernel, stride):
    padding, layouts = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layouts)


def value_and_gradients(function, x, kernel):
    y, pull = jax.vjp(function, x, kernel)
    return y, *pull(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))


@pytest.mark.usefixtures("optimised")
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    height=st.integers(1, 13),
    width=st.integers(1, 13),
    size=st.sampled_from([3, 1, 7]),
    stride=st.sampled_from([1, 2]),
    channels=st.sampled_from([8, 3]),
)
@example(height=32, width=32, size=3, stride=1, channels=64)
@example(height=7, width=9, size=3, stride=1, channels=8)
@example(height=2, width=2, size=3, stride=1, channels=8)
@example(height=1, width=1, size=3, stride=1, channels=8)
@example(height=7, width=7, size=3, stride=2, channels=8)
@example(height=7, width=7, size=1, stride=2, channels=8)
@example(height=2, width=2, size=7, stride=2, channels=3)
@example(height=16, width=16, size=7, stride=2, channels=3)
def test_values_and_gradients_are_the_stock_ones(height, width, size, stride, channels):
    random = np.random.default_rng(0)
    x = random.standard_normal((3, height, width, channels), np.float32)
    kernel = random.standard_normal((size, size, channels, 5), np.float32)
    ours, theirs = (
        Devices().jit(partial(value_and_gradients, partial(function, stride=stride)))(x, kernel)
        for function in (convolve, stock)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max(), strict=True)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 0.015)])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2)])
def test_a_large_wide_layer_which_goes_in_blocks(size, stride, dtype, tolerance):
    random = np.random.default_rng(0)
    x = random.standard_normal((45, 30, 30, 64), np.float32)
    kernel = random.standard_normal((size, size, 64, 24), np.float32)
    ours, theirs = (
        Devices().jit(partial(value_and_gradients, partial(function, stride=stride)))(x, kernel)
        for function in (partial(convolve, dtype=dtype), stock)
    )
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, theirs, strict=True)]
    assert max(errors) < tolerance
    assert (errors[0] > 1e-3) == (dtype == jnp.bfloat16)


def test_in_a_narrow_layer_bfloat16_is_rounded_only_at_the_end():
    x, kernel = (
        jax.random.normal(jax.random.key(0), shape, jnp.bfloat16)
        for shape in [(2, 8, 8, 16), (3, 3, 16, 4)]
    )
    y = convolve(x, kernel, 1, jnp.bfloat16)
    exact = stock(x.astype(jnp.float32), kernel.astype(jnp.float32), 1)
    assert y.dtype == jnp.bfloat16
    np.testing.assert_allclose(y.astype(jnp.float32), exact, rtol=2**-8, atol=1e-3)


@pytest.mark.parametrize("shape", [(2, 8, 8, 3), (2, 7, 1, 3)])
def test_pooling_and_its_gradient_are_the_stock_ones_even_with_ties(shape):
    x = np.float32(np.random.default_rng(0).integers(-3, 0, shape))
    ours, theirs = (
        jax.jit(partial(value_and_gradients, lambda x, _, pool=pool: pool(x)))(x, 0.0)
        for pool in (max_pool, lambda x: nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))))
    )
    np.testing.assert_allclose(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)
