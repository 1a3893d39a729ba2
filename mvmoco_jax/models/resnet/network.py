"""ResNets that compute the same function as torchvision's, and name their layers like it."""

from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from mvmoco_jax.errors import UserError
from mvmoco_jax.models.backbone import Backbone, pool
from mvmoco_jax.models.layers.batch_norm import BatchNorm
from mvmoco_jax.models.layers.convolution import Conv, max_pool
from mvmoco_jax.models.layers.cpu_convolution import BFLOAT16_CHANNELS

STAGES = 4


class Block(nn.Module):
    """A residual block: two 3 x 3 convolutions, or a bottleneck that strides on its 3 x 3."""

    channels: int
    stride: int
    bottleneck: bool
    groups: int
    zero_last_scale: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        channels, stride = self.channels, self.stride
        if self.bottleneck:
            *inner, last = (channels, 1, 1), (channels, 3, stride), (4 * channels, 1, 1)
        else:
            *inner, last = (channels, 3, stride), (channels, 3, 1)
        conv, norm = partial(Conv, dtype=self.dtype), partial(BatchNorm, self.groups)
        last_scale = nn.initializers.zeros if self.zero_last_scale else nn.initializers.ones

        y = x
        for i, layer in enumerate(inner, start=1):
            y = nn.relu(norm(name=f"bn{i}")(conv(*layer, name=f"conv{i}")(y), train))
        i = len(inner) + 1
        y = norm(scale_init=last_scale, name=f"bn{i}")(conv(*last, name=f"conv{i}")(y), train)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = conv(y.shape[-1], 1, stride, name="downsample_0")(x)
            x = norm(name="downsample_1")(x, train)
        return nn.relu(x + y)


class ResNet(Backbone):
    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False

    has_stages: ClassVar[bool] = True
    unseen_options: ClassVar[tuple[str, ...]] = ("blocks",)

    @property
    def features(self) -> int:
        return self.width * (32 if self.bottleneck else 8)

    @property
    def has_cpu_bfloat16(self) -> bool:
        return self.width >= BFLOAT16_CHANNELS

    @property
    def cpu_block_pixels(self) -> int:
        """Each call transforms the kernels, which takes long if they are wide."""
        return 2**20 if self.width >= BFLOAT16_CHANNELS else super().cpu_block_pixels

    @property
    def block_count(self) -> int:
        return sum(self.blocks)

    @property
    def layout(self) -> list[tuple[int, int]]:
        """Each block's stage, and its place there."""
        return [(stage, i) for stage, count in enumerate(self.blocks) for i in range(count)]

    @property
    def frozen(self) -> tuple[str, ...]:
        blocks = [f"layer{stage + 1}_{i}" for stage, i in self.layout[: self.frozen_blocks]]
        return ("conv1", "bn1", *blocks) if blocks else ()

    def frozen_part(self, embedded: jax.Array) -> jax.Array:
        return self._run(embedded, False, 0, self.frozen_blocks)

    def trained_part(self, activations: jax.Array, train: bool) -> jax.Array:
        return pool(self._run(activations, train, self.frozen_blocks, self.block_count))

    def stages(self, x: jax.Array, train: bool, start: int = 0, stop: int = STAGES) -> jax.Array:
        """From the map after `start` stages to that after `stop`."""
        return self._run(x, train, sum(self.blocks[:start]), sum(self.blocks[:stop]))

    @nn.compact
    def _run(self, x: jax.Array, train: bool, start: int, stop: int) -> jax.Array:
        """From the map after `start` blocks to that after `stop`. The stem goes with the first."""

        def trains(block: int) -> bool:
            learns = train and not self.frozen_statistics and block >= self.frozen_blocks
            return learns or self.is_initializing()

        x = x.astype("float32" if self.float32_maps else self.dtype)
        if start == 0 < stop:
            size, stride = (7, 2) if self.stem == "imagenet" else (3, 1)
            x = Conv(self.width, size, stride, self.dtype, name="conv1")(x)
            x = nn.relu(BatchNorm(self.groups, name="bn1")(x, trains(0)))
            if self.stem == "imagenet":
                x = max_pool(x)
        make_block = nn.remat(Block, static_argnums=2) if self.remat else Block
        for number, (stage, i) in enumerate(self.layout[start:stop], start):
            x = make_block(
                channels=self.width * 2**stage,
                stride=2 if stage > 0 and i == 0 else 1,
                bottleneck=self.bottleneck,
                groups=self.groups,
                zero_last_scale=self.zero_last_scale,
                dtype=self.dtype,
                name=f"layer{stage + 1}_{i}",
            )(x, trains(number))
        return x


RESNETS = {
    "resnet10": partial(ResNet, blocks=(1, 1, 1, 1), bottleneck=False),
    "resnet18": partial(ResNet, blocks=(2, 2, 2, 2), bottleneck=False),
    "resnet34": partial(ResNet, blocks=(3, 4, 6, 3), bottleneck=False),
    "resnet50": partial(ResNet, blocks=(3, 4, 6, 3), bottleneck=True),
    "resnet101": partial(ResNet, blocks=(3, 4, 23, 3), bottleneck=True),
}


def check(resnet: ResNet) -> None:
    if len(resnet.blocks) != STAGES or not all(type(n) is int and n for n in resnet.blocks):
        raise UserError(f"model.options must give a ResNet blocks for each of its {STAGES} stages.")
