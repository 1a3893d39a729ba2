"""A pickle for Detectron2's ResNet backbone."""

import json
import pickle
import re

from ml_collections import ConfigDict

from mvmoco_jax.errors import UserError
from mvmoco_jax.export.torchvision import rounded
from mvmoco_jax.models.resnet import RESNETS
from mvmoco_jax.models.weights import Weights


def detectron2_name(name: str) -> str:
    name = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", name)
    name = re.sub(r"bn(\d)", r"conv\1.norm", name)
    name = name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
    return name if name.startswith("res") else f"stem.{name}"


def export(weights: Weights, config: ConfigDict, path: str) -> tuple[bytes, str]:
    model = config.model
    if model.stem != "imagenet" or model.width != 64 or model.backbone == "resnet10":
        raise UserError(
            "Detectron2 needs resnet18 or deeper, of width 64, with the imagenet stem. This run "
            f"has {model.backbone} of width {model.width} with the {model.stem} stem."
        )
    tensors = {detectron2_name(name): tensor for name, tensor in weights.tensors.items()}
    content = {"model": tensors, "__author__": "mvmoco", "matching_heuristics": True}
    lines = [
        "MODEL:",
        f"  WEIGHTS: {json.dumps(path, ensure_ascii=False)}",
        f"  PIXEL_MEAN: {rounded(weights.mean, 255)}",
        f"  PIXEL_STD: {rounded(weights.std, 255)}",
        "  BACKBONE:",
        "    FREEZE_AT: 0",
        "  RESNETS:",
        f"    DEPTH: {model.backbone.removeprefix('resnet')}",
        f"    RES2_OUT_CHANNELS: {256 if RESNETS[model.backbone]().bottleneck else 64}",
        "    STRIDE_IN_1X1: False",
        "    NORM: SyncBN",
        "INPUT:",
        "  FORMAT: RGB",
        "TEST:",
        "  PRECISE_BN:",
        "    ENABLED: True",
        "# The papers' C4 detectors also add a norm after the res5 head.",
    ]
    return pickle.dumps(content, protocol=4), "\n".join(lines)
