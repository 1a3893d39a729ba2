"""A transformer block that computes timm's function, and names its layers like it."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mvmoco_jax.models.heads import uniform
from mvmoco_jax.models.layers.products import attention, matmul


class Dense(nn.Module):
    """Starts as Xavier's rule has it, for each of the `parts` that it joins."""

    outputs: int
    dtype: DTypeLike
    parts: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, columns: slice = slice(None)) -> jax.Array:
        inputs, outputs = x.shape[-1], self.parts * self.outputs
        start = uniform(math.sqrt(6 / (inputs + self.outputs)))
        kernel = self.param("kernel", start, (inputs, outputs))
        bias = self.param("bias", nn.initializers.zeros, (outputs,))
        return matmul(x, kernel[:, columns], self.dtype) + bias[columns]


class Attention(nn.Module):
    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, first_only: bool) -> jax.Array:
        features = x.shape[-1]
        qkv = Dense(features, self.dtype, parts=3, name="qkv")
        asking = x[:, :1] if first_only else x
        parts = (
            qkv(tokens, slice(i * features, (i + 1) * features))
            for i, tokens in enumerate((asking, x, x))
        )
        query, key, value = (part.reshape(*part.shape[:2], self.heads, -1) for part in parts)
        mixed = attention(query, key, value, self.dtype)
        return Dense(features, self.dtype, name="proj")(mixed.reshape(asking.shape))


class Mlp(nn.Module):
    hidden: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = Dense(self.hidden, self.dtype, name="fc1")(x)
        # `nn.gelu` takes erfc, which costs a CPU several times as much.
        hidden *= (1 + jax.lax.erf(hidden / math.sqrt(2))) / 2
        return Dense(x.shape[-1], self.dtype, name="fc2")(hidden)


class LayerScale(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return x * self.param("gamma", nn.initializers.ones, x.shape[-1:])


class Block(nn.Module):
    """Maps float32 `[batch, tokens, features]` to the same, or to the first token alone."""

    heads: int
    hidden: int
    layer_scale: bool
    epsilon: float
    first_only: bool
    dtype: DTypeLike = jnp.float32  # of the products

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def scaled(branch: jax.Array, name: str) -> jax.Array:
            return LayerScale(name=name)(branch) if self.layer_scale else branch

        norm = partial(nn.LayerNorm, self.epsilon)
        attended = Attention(self.heads, self.dtype, name="attn")(
            norm(name="norm1")(x), self.first_only
        )
        x = x[:, : attended.shape[1]] + scaled(attended, "ls1")
        return x + scaled(Mlp(self.hidden, self.dtype, name="mlp")(norm(name="norm2")(x)), "ls2")
