"""Reads a ResNet's tensors, as torchvision, timm, transformers and `nn.Sequential` name them."""

import re

from mvmoco_jax.models.family import (
    Architecture,
    ModelConfig,
    Recognised,
    Tensors,
    require,
)
from mvmoco_jax.models.options import write_options
from mvmoco_jax.models.resnet.network import RESNETS

_USUAL_SIZE = 224
_HARMLESS = {"num_classes", "in_chans", "global_pool", "drop_rate", "drop_path_rate"}
_PARTS = ("convolution", "normalization")


def recognise(tensors: Tensors, config: ModelConfig) -> Recognised | None:
    renamed = _from_sequential(tensors) or {name: _from_transformers(name) for name in tensors}
    tensors = {renamed[name]: tensor for name, tensor in tensors.items()}
    blocks = {match[0] for name in tensors if (match := re.match(r"layer\d\.\d+", name))}
    if not blocks:
        return None
    arguments = config.get("model_args", {})  # timm's changes to the named network
    require({**config, **arguments}, hidden_act="relu", global_pool="avg")
    require(config, downsample_in_first_stage=False, downsample_in_bottleneck=False)
    require(arguments, **dict.fromkeys(arguments.keys() - _HARMLESS))

    bottleneck = any(".conv3." in name for name in tensors)
    alike = {name: make() for name, make in RESNETS.items() if make().bottleneck == bottleneck}
    nearest = min(alike, key=lambda name: abs(alike[name].block_count - len(blocks)))
    # Only a config can tell other depths from a file that lacks some blocks.
    depths = config.get("depths") or config.get("options", {}).get("blocks")
    options = write_options({"blocks": tuple(depths)} if depths else {}, alike[nearest])
    width, *_, side = tensors["conv1.weight"].shape if "conv1.weight" in tensors else (64, 7)
    stem, size = ("cifar", None) if side == 3 else ("imagenet", config.get("size", _USUAL_SIZE))
    return Recognised(Architecture(nearest, width, stem, options), tensors, size)


def transformers_name(name: str) -> str:
    layer, _, leaf = name.rpartition(".")
    if layer in ("conv1", "bn1"):
        return f"embedder.embedder.{_PARTS[layer == 'bn1']}.{leaf}"
    stage, block, kind, number = re.findall(r"layer(\d)\.(\d+)\.([a-z]+)\.?(\d)", layer)[0]
    place = f"encoder.stages.{int(stage) - 1}.layers.{block}"
    if kind == "downsample":
        return f"{place}.shortcut.{_PARTS[int(number)]}.{leaf}"
    return f"{place}.layer.{int(number) - 1}.{_PARTS[kind == 'bn']}.{leaf}"


def _from_transformers(name: str) -> str:
    match = re.fullmatch(
        r"(?:resnet\.)?(?:embedder\.embedder|encoder\.stages\.(\d)\.layers\.(\d+)\."
        r"(?:shortcut|layer\.(\d)))\.(convolution|normalization)\.(\w+)",
        name,
    )
    if not match:
        return name
    stage, block, number, part, leaf = match.groups()
    kind = "conv" if part == "convolution" else "bn"
    if stage is None:
        return f"{kind}1.{leaf}"
    layer = f"{kind}{int(number) + 1}" if number else f"downsample.{_PARTS.index(part)}"
    return f"layer{int(stage) + 1}.{block}.{layer}.{leaf}"


def _from_sequential(tensors: Tensors) -> dict[str, str] | None:
    """lightly's examples and Fast-MoCo number the layers. Those without weights leave gaps."""
    stages = sorted({int(m[1]) for name in tensors if (m := re.match(r"(\d+)\.\d+\.conv1", name))})
    if not stages:
        return None
    layers = {"0": "conv1", "1": "bn1"} | {str(n): f"layer{i + 1}" for i, n in enumerate(stages)}
    parts = {name: name.partition(".") for name in tensors}
    return {
        name: layers.get(first, first) + dot + rest for name, (first, dot, rest) in parts.items()
    }
