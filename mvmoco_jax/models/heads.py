"""Projectors and predictors, written as text: "512 bias bn relu, 128 bias"."""

import re
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mvmoco_jax.models.layers.batch_norm import BatchNorm

MAX_LAYERS, MAX_WIDTH = 16, 65_536
_LAYER = re.compile(r"(same|[1-9][0-9]*)( bias)?( bn| bn_plain)?( relu)?")


class Layer(NamedTuple):
    outputs: int | None  # None keeps the width of the input
    words: tuple[str, ...]


def parse_head(text: str) -> tuple[Layer, ...]:
    """Reads comma-separated layers. The empty text is the head that changes nothing."""
    layers = []
    for layer in text.split(",") if text.strip() else ():
        if not _LAYER.fullmatch(" ".join(layer.split())):
            raise ValueError(
                f"{layer.strip()!r} is not a layer; write WIDTH|same [bias] [bn|bn_plain] [relu]"
            )
        outputs, *words = layer.split()
        layers.append(Layer(None if outputs == "same" else int(outputs), tuple(words)))
    if len(layers) > MAX_LAYERS or any((layer.outputs or 0) > MAX_WIDTH for layer in layers):
        raise ValueError(f"a head has at most {MAX_LAYERS} layers, of width {MAX_WIDTH:,} at most")
    return tuple(layers)


def output_width(layers: tuple[Layer, ...], input_width: int) -> int:
    return next((layer.outputs for layer in reversed(layers) if layer.outputs), input_width)


def uniform(bound: float) -> nn.initializers.Initializer:
    """Weights between -bound and bound."""
    return lambda key, shape, dtype=jnp.float32, out_sharding=None: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


class Head(nn.Module):
    """Dense layers whose batch norm spans the global batch."""

    layers: tuple[Layer, ...]
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for i, (outputs, words) in enumerate(self.layers):
            start = uniform(x.shape[-1] ** -0.5)  # as in PyTorch
            x = nn.Dense(
                outputs or x.shape[-1],
                use_bias="bias" in words,
                dtype=self.dtype,
                kernel_init=start,
                bias_init=start,
                name=f"fc{i}",
            )(x)
            if "bn" in words or "bn_plain" in words:
                x = BatchNorm(affine="bn" in words, name=f"bn{i}")(x, train)
            if "relu" in words:
                x = nn.relu(x)
        return x.astype(jnp.float32)
