"""A ResNet for torchvision, timm, transformers, Detectron2 and ONNX."""

import re

from mvmoco_jax.errors import UserError
from mvmoco_jax.models.family import Export, Graph, Tensors
from mvmoco_jax.models.layers.batch_norm import EPSILON
from mvmoco_jax.models.resnet.names import transformers_name
from mvmoco_jax.models.resnet.network import RESNETS, STAGES, ResNet


def _depth(resnet: ResNet) -> int:
    return 2 + sum(resnet.blocks) * (3 if resnet.bottleneck else 2)


def _is_standard(resnet: ResNet) -> bool:
    make = RESNETS.get(f"resnet{_depth(resnet)}")
    return bool(make and (make().blocks, make().bottleneck) == (resnet.blocks, resnet.bottleneck))


def _torch_stem(resnet: ResNet, tensors: Tensors) -> list[str]:
    """What differs from the standard one."""
    width, channels, size, _ = tensors["conv1.weight"].shape
    sizes = f"{channels}, {width}, {size}, {2 if resnet.stem == 'imagenet' else 1}, {size // 2}"
    lines = {
        f"model.conv1 = torch.nn.Conv2d({sizes}, bias=False)": sizes != "3, 64, 7, 2, 3",
        "model.maxpool = torch.nn.Identity()": resnet.stem == "cifar",
    }
    return [line for line, needed in lines.items() if needed]


def to_torchvision(resnet: ResNet, tensors: Tensors, size: int) -> Export:
    block = f"torchvision.models.resnet.{'Bottleneck' if resnet.bottleneck else 'BasicBlock'}"
    depth, width = _depth(resnet), resnet.width
    named = depth >= 18 and _is_standard(resnet)
    built = f"resnet{depth}()" if named else f"ResNet({block}, {list(resnet.blocks)})"
    lines = [f"model = torchvision.models.{built}", *_torch_stem(resnet, tensors)]
    if width != 64:
        lines += [f"model.bn1, model.inplanes = torch.nn.BatchNorm2d({width}), {width}"]
        for i, blocks in enumerate(resnet.blocks):
            stage = f"{block}, {width * 2**i}, {blocks}, stride={2 if i else 1}"
            lines += [f"model.layer{i + 1} = model._make_layer({stage})"]
    lines += ["model.fc = torch.nn.Identity()"]
    return Export(tensors, lines, config={"options": {"blocks": resnet.blocks}})


def to_timm(resnet: ResNet, tensors: Tensors, size: int) -> Export:
    if resnet.width != 64:
        raise UserError(f"timm's ResNets have width 64, not {resnet.width}. Use torchvision.")
    block = f"timm.models.resnet.{'Bottleneck' if resnet.bottleneck else 'BasicBlock'}"
    built = f"model = timm.models.ResNet({block}, {resnet.blocks}, num_classes=0)"
    lines = [built, *_torch_stem(resnet, tensors)]
    return Export(tensors, lines, config={"options": {"blocks": resnet.blocks}})


def to_transformers(resnet: ResNet, tensors: Tensors, size: int) -> Export:
    if resnet.stem != "imagenet":
        raise UserError("transformers' ResNets have the imagenet stem. Use torchvision or onnx.")
    config = {
        "model_type": "resnet",
        "num_channels": tensors["conv1.weight"].shape[1],
        "embedding_size": resnet.width,
        "hidden_sizes": [resnet.features >> stage for stage in reversed(range(STAGES))],
        "depths": resnet.blocks,
        "layer_type": "bottleneck" if resnet.bottleneck else "basic",
    }
    lines = [
        "model = transformers.AutoModel.from_pretrained(folder)",
        "def encode(batch):",
        "    return model(batch).pooler_output.flatten(1)",
    ]
    return Export({transformers_name(n): x for n, x in tensors.items()}, lines, config=config)


def to_detectron2(resnet: ResNet, tensors: Tensors, size: int) -> Export:
    if (
        resnet.stem != "imagenet"
        or resnet.width != 64
        or _depth(resnet) < 18
        or not _is_standard(resnet)
    ):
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


def to_onnx(resnet: ResNet, tensors: Tensors, size: int) -> Export:
    graph = Graph()
    node = graph.add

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
    node("Flatten", node("GlobalAveragePool", x))
    return Export(tensors, nodes=graph)
