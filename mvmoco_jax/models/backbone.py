"""What every backbone takes and gives."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

STEMS = ("cifar", "imagenet")


class Backbone(nn.Module):
    """Maps normalised images `[batch, height, width, 3]` to pooled float32 features.

    Each kind ignores the settings for parts that it does not have.
    """

    width: int = 64  # of the standard network
    stem: str = "imagenet"
    image_size: int = 224  # of a whole view
    groups: int = 1  # of batch norm
    zero_last_scale: bool = False
    frozen_statistics: bool = False  # batch norm uses its running ones in training too
    remat: bool = False  # keep only each block's input, and compute the rest again for gradients
    dtype: DTypeLike = jnp.float32

    @property
    def features(self) -> int:
        raise NotImplementedError

    @property
    def cell(self) -> int:
        """The pixels along a side that `embed` makes one entry of."""
        return 1

    @property
    def frozen(self) -> tuple[str, ...]:
        """The layers that keep their first weights through pretraining."""
        return ()

    @property
    def last_offset(self) -> tuple[str, ...]:
        """The path of a weight that is added to the features, if there is one."""
        return ()

    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        return self.encode(self.embed(images), train)

    def embed(self, images: jax.Array) -> jax.Array:
        """A map in which no entry has seen another yet, so that it can be divided like an image."""
        return images

    def encode(self, embedded: jax.Array, train: bool) -> jax.Array:
        raise NotImplementedError
