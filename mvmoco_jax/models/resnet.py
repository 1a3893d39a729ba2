"""ResNets that compute the same function as torchvision's, and name their layers like it."""

import re
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from mvmoco_jax.errors import UserError
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.family import Architecture, Export, Family, Node, Tensors
from mvmoco_jax.models.layers.batch_norm import EPSILON, BatchNorm
from mvmoco_jax.models.layers.convolution import conv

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

    has_stages: ClassVar[bool] = True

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


def _recognise(tensors: Tensors) -> Architecture | None:
    blocks = {match[0] for name in tensors if (match := re.match(r"layer\d\.\d+", name))}
    if not blocks:
        return None
    bottleneck = any(".conv3." in name for name in tensors)
    depths = {
        n: sum(make().blocks) for n, make in RESNETS.items() if make().bottleneck == bottleneck
    }
    width, *_, size = tensors["conv1.weight"].shape if "conv1.weight" in tensors else (64, 7)
    nearest = min(depths, key=lambda name: abs(depths[name] - len(blocks)))
    return Architecture(nearest, width, "cifar" if size == 3 else "imagenet")


def _depth(resnet: ResNet) -> int:
    return 2 + sum(resnet.blocks) * (3 if resnet.bottleneck else 2)


def _torch_stem(resnet: ResNet, tensors: Tensors) -> list[str]:
    """What differs from the standard one."""
    width, channels, size, _ = tensors["conv1.weight"].shape
    sizes = f"{channels}, {width}, {size}, {2 if resnet.stem == 'imagenet' else 1}, {size // 2}"
    lines = {
        f"model.conv1 = torch.nn.Conv2d({sizes}, bias=False)": sizes != "3, 64, 7, 2, 3",
        "model.maxpool = torch.nn.Identity()": resnet.stem == "cifar",
    }
    return [line for line, needed in lines.items() if needed]


def _to_torchvision(resnet: ResNet, tensors: Tensors) -> Export:
    block = f"torchvision.models.resnet.{'Bottleneck' if resnet.bottleneck else 'BasicBlock'}"
    depth, width = _depth(resnet), resnet.width
    built = f"resnet{depth}()" if depth >= 18 else f"ResNet({block}, {list(resnet.blocks)})"
    lines = [f"model = torchvision.models.{built}", *_torch_stem(resnet, tensors)]
    if width != 64:
        lines += [f"model.bn1, model.inplanes = torch.nn.BatchNorm2d({width}), {width}"]
        for i, blocks in enumerate(resnet.blocks):
            stage = f"{block}, {width * 2**i}, {blocks}, stride={2 if i else 1}"
            lines += [f"model.layer{i + 1} = model._make_layer({stage})"]
    return Export(tensors, [*lines, "model.fc = torch.nn.Identity()"])


def _to_timm(resnet: ResNet, tensors: Tensors) -> Export:
    if resnet.width != 64:
        raise UserError(f"timm's ResNets have width 64, not {resnet.width}. Use torchvision.")
    block = f"timm.models.resnet.{'Bottleneck' if resnet.bottleneck else 'BasicBlock'}"
    built = f"model = timm.models.ResNet({block}, {resnet.blocks}, num_classes=0)"
    return Export(tensors, [built, *_torch_stem(resnet, tensors)])


def _to_detectron2(resnet: ResNet, tensors: Tensors) -> Export:
    if resnet.stem != "imagenet" or resnet.width != 64 or _depth(resnet) < 18:
        raise UserError(
            "Detectron2 needs resnet18 or deeper, of width 64, with the imagenet stem. This run "
            f"has resnet{_depth(resnet)} of width {resnet.width} with the {resnet.stem} stem."
        )

    def renamed(name: str) -> str:
        name = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", name)
        name = re.sub(r"bn(\d)", r"conv\1.norm", name)
        name = name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
        return name if name.startswith("res") else f"stem.{name}"

    lines = [
        "RESNETS:",
        f"  DEPTH: {_depth(resnet)}",
        f"  RES2_OUT_CHANNELS: {256 if resnet.bottleneck else 64}",
        "  STRIDE_IN_1X1: False",
        "  NORM: SyncBN",
    ]
    return Export({renamed(name): tensor for name, tensor in tensors.items()}, lines)


def _to_onnx(resnet: ResNet, tensors: Tensors) -> Export:
    nodes: list[Node] = []

    def node(operation: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(Node(operation, inputs, f"{operation}{len(nodes)}", attributes))
        return nodes[-1].output

    def conv_and_norm(x: str, conv: str, norm: str, stride: int) -> str:
        size = tensors[f"{conv}.weight"].shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = node("Conv", x, f"{conv}.weight", **window)
        parts = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", x, *parts, epsilon=EPSILON)

    def block(x: str, name: str, stride: int) -> str:
        y = x
        for i, step in enumerate((1, stride, 1) if resnet.bottleneck else (stride, 1), start=1):
            y = node("Relu", y) if i > 1 else y
            y = conv_and_norm(y, f"{name}.conv{i}", f"{name}.bn{i}", step)
        if f"{name}.downsample.0.weight" in tensors:
            x = conv_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return node("Relu", node("Add", x, y))

    pooled = resnet.stem == "imagenet"
    x = node("Relu", conv_and_norm("images", "conv1", "bn1", 2 if pooled else 1))
    if pooled:
        x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(resnet.blocks):
        for i in range(blocks):
            x = block(x, f"layer{stage + 1}.{i}", 2 if stage > 0 and i == 0 else 1)
    last = Node("Flatten", [node("GlobalAveragePool", x)], "embeddings", {})
    return Export(tensors, nodes=[*nodes, last])


FAMILY = Family(
    backbones={**RESNETS},
    recognise=_recognise,
    exports={
        "torchvision": _to_torchvision,
        "timm": _to_timm,
        "detectron2": _to_detectron2,
        "onnx": _to_onnx,
    },
)
