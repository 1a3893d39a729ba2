"""A transformer's products, in the form in which each platform is fastest. Results are float32."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def matmul(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`[..., inputs] @ [inputs, outputs]`, with operands of `dtype`."""
    rows: jax.Array = _matmul(x.reshape(-1, x.shape[-1]), kernel, dtype)
    return rows.reshape(*x.shape[:-1], -1)


def product(a: jax.Array, b: jax.Array, dtype: DTypeLike) -> jax.Array:
    """A CPU uses its bfloat16 units only for two such operands and a float32 result."""
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def _forward(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> Any:
    return product(x, kernel, dtype), (x.astype(dtype), kernel)


def _backward(dtype: DTypeLike, operands: Any, grad: jax.Array) -> Any:
    """JAX's own rule would leave the gradient in float32."""
    x, kernel = operands
    return product(grad, kernel.T, dtype), product(x.T, grad, dtype)


_matmul = jax.custom_vjp(product, nondiff_argnums=(2,))
_matmul.defvjp(_forward, _backward)


def attention(query: jax.Array, key: jax.Array, value: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Scaled dot-product attention, on `[batch, tokens, heads, features of a head]`."""
    mixed: jax.Array = jax.lax.platform_dependent(
        query, key, value, cpu=_heads_first, default=partial(_stock, dtype=dtype)
    )
    return mixed


def _stock(*parts: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Not cuDNN's, which JAX trains with only for even lengths. A class token makes most odd."""
    query, key, value = (part.astype(dtype) for part in parts)
    return jax.nn.dot_product_attention(query, key, value).astype(jnp.float32)


def _heads_first(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    parts = (
        query.swapaxes(1, 2) * query.shape[-1] ** -0.5,
        key.transpose(0, 2, 3, 1),
        value.swapaxes(1, 2),
    )
    # Transposed beforehand, they suit the fastest products.
    query, key, value = jax.lax.optimization_barrier(parts)
    scores = query @ key
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return (weights @ value / weights.sum(axis=-1, keepdims=True)).swapaxes(1, 2)
