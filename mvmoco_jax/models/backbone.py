"""What every backbone takes and gives."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

STEMS = ("cifar", "imagenet")

Variables = Mapping[str, Any]  # "params" and "batch_stats"


def pool(maps: jax.Array) -> jax.Array:
    return maps.mean(axis=(1, 2), dtype=jnp.float32)


class Backbone(nn.Module):
    """Maps normalised images `[batch, height, width, channels]` to float32 `[batch, features]`.

    A subclass defines `features` and `trained_part`, and ignores fields for parts that it lacks.
    """

    width: int = 64  # of the standard network
    stem: str = "imagenet"
    image_size: int = 224  # of a whole view
    groups: int = 1  # of batch norm
    zero_last_scale: bool = False
    frozen_statistics: bool = False  # batch norm uses its running ones in training too
    trained_blocks: int = 0  # all that comes before these last ones is frozen; 0 trains all
    takes_activations: bool = False  # in place of images: those that `activations` gives
    remat: bool = False  # keep only each block's input, and compute the rest again for gradients
    dtype: DTypeLike = jnp.float32
    float32_maps: bool = False  # only the operands of products take `dtype`, which suits a CPU

    has_stages: ClassVar[bool] = False  # its `stages` gives the feature maps on the way
    unseen_options: ClassVar[tuple[str, ...]] = ()  # own fields that its tensors do not show

    @property
    def features(self) -> int:
        raise NotImplementedError

    @property
    def has_cpu_bfloat16(self) -> bool:
        """Whether it is faster in bfloat16, on a CPU that has it."""
        return False

    @property
    def cpu_block_pixels(self) -> int:
        """About so many are best encoded at once by a CPU, whose cache should hold the maps."""
        return 2**17

    @property
    def patch_size(self) -> int:
        """The pixels along a side that `embed` makes one token of."""
        return 1

    @property
    def block_count(self) -> int:
        return 1

    @property
    def frozen_blocks(self) -> int:
        return max(self.block_count - self.trained_blocks, 0) if self.trained_blocks else 0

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
        return images if self.takes_activations else self.token_map(images)

    def encode(self, embedded: jax.Array, train: bool) -> jax.Array:
        """Pools such a map, or a patch of one, `[batch, rows, columns, channels]`."""
        done = embedded if self.takes_activations else self.frozen_part(embedded)
        return self.trained_part(done, train)

    def activations(self, images: jax.Array) -> jax.Array:
        """All that is frozen, for whole images."""
        return self.frozen_part(self.token_map(images))

    def token_map(self, images: jax.Array) -> jax.Array:
        return images

    def frozen_part(self, embedded: jax.Array) -> jax.Array:
        """What the frozen blocks make of such a map, with four axes too."""
        return embedded

    def trained_part(self, activations: jax.Array, train: bool) -> jax.Array:
        """The rest of the way to the features."""
        raise NotImplementedError

    @nn.nowrap
    def for_any_size(self) -> Self:
        """The same function, which no longer depends on `image_size`."""
        return self

    @nn.nowrap
    def example(self, channels: int) -> jax.Array:
        """A batch to initialise with, which has two images for each batch-norm group."""
        return jnp.zeros((2 * self.groups, self.image_size, self.image_size, channels))

    @nn.nowrap
    def abstract_variables(self, channels: int) -> Variables:
        shapes: Variables = jax.eval_shape(
            lambda: self.init(jax.random.key(0), self.example(channels), train=True)
        )
        return shapes
