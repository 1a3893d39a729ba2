"""ResNets that compute the same function as torchvision's, and name their layers like it."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.batch_norm import BatchNorm
from mvmoco_jax.models.convolution import conv

STAGES = 4


class Block(nn.Module):
    """A residual block: two 3 x 3 convolutions, or a bottleneck that strides on its 3 x 3."""

    channels: int
    stride: int
    bottleneck: bool
    groups: int
    zero_last_scale: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        channels, stride = self.channels, self.stride
        if self.bottleneck:
            *inner, last = (channels, 1, 1), (channels, 3, stride), (4 * channels, 1, 1)
        else:
            *inner, last = (channels, 3, stride), (channels, 3, 1)
        norm = partial(BatchNorm, self.groups)
        last_scale = nn.initializers.zeros if self.zero_last_scale else nn.initializers.ones

        y = x
        for i, layer in enumerate(inner, start=1):
            y = nn.relu(norm(name=f"bn{i}")(conv(y, *layer, f"conv{i}"), train))
        i = len(inner) + 1
        y = norm(scale_init=last_scale, name=f"bn{i}")(conv(y, *last, f"conv{i}"), train)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = norm(name="downsample_1")(conv(x, y.shape[-1], 1, stride, "downsample_0"), train)
        return nn.relu(x + y)


class ResNet(Backbone):
    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False

    @property
    def features(self) -> int:
        return self.width * (32 if self.bottleneck else 8)

    def encode(self, embedded: jax.Array, train: bool, start: int = 0) -> jax.Array:
        return self.stages(embedded, train, start).mean(axis=(1, 2), dtype=jnp.float32)

    @nn.compact
    def stages(self, x: jax.Array, train: bool, start: int = 0, stop: int = STAGES) -> jax.Array:
        """From the map after `start` stages to that after `stop`. The stem is part of the first."""
        train = train and (self.is_initializing() or not self.frozen_statistics)
        if start == 0:
            size, stride = (7, 2) if self.stem == "imagenet" else (3, 1)
            x = conv(x.astype(self.dtype), self.width, size, stride, "conv1")
            x = nn.relu(BatchNorm(self.groups, name="bn1")(x, train))
            if self.stem == "imagenet":
                x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        make_block = nn.remat(Block, static_argnums=2) if self.remat else Block
        for stage in range(start, stop):
            for block in range(self.blocks[stage]):
                x = make_block(
                    channels=self.width * 2**stage,
                    stride=2 if stage > 0 and block == 0 else 1,
                    bottleneck=self.bottleneck,
                    groups=self.groups,
                    zero_last_scale=self.zero_last_scale,
                    name=f"layer{stage + 1}_{block}",
                )(x, train)
        return x


RESNETS = {
    "resnet10": partial(ResNet, blocks=(1, 1, 1, 1), bottleneck=False),
    "resnet18": partial(ResNet, blocks=(2, 2, 2, 2), bottleneck=False),
    "resnet34": partial(ResNet, blocks=(3, 4, 6, 3), bottleneck=False),
    "resnet50": partial(ResNet, blocks=(3, 4, 6, 3), bottleneck=True),
    "resnet101": partial(ResNet, blocks=(3, 4, 23, 3), bottleneck=True),
}
