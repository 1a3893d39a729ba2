"""Safetensors for timm's vision transformer and ResNet."""

import numpy as np
from ml_collections import ConfigDict

from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.errors import UserError
from mvmoco_jax.export.torchvision import loading_lines
from mvmoco_jax.models.resnet import ResNet
from mvmoco_jax.models.vit import HEADS, ViT, position_table
from mvmoco_jax.models.weights import Weights
from mvmoco_jax.weights.files import to_safetensors


def export(weights: Weights, config: ConfigDict, path: str) -> tuple[bytes, str]:
    backbone, size = build_backbone(config), config.data.image_size
    if isinstance(backbone, ViT):
        table: np.ndarray = position_table(size // backbone.cell, backbone.features)
        weights = weights._replace(tensors={**weights.tensors, "pos_embed": table})
        lines = [
            "model = timm.models.VisionTransformer(",
            f"    img_size={size}, patch_size={backbone.cell}, embed_dim={backbone.features},",
            f"    depth={backbone.depth}, num_heads={HEADS}, num_classes=0,",
            ")",
        ]
    else:
        assert isinstance(backbone, ResNet)
        lines = _resnet_lines(backbone)
    lines = ["import safetensors.torch, timm, torch", *lines, *loading_lines(weights, size, path)]
    return to_safetensors(weights), "\n".join(lines)


def _resnet_lines(resnet: ResNet) -> list[str]:
    if resnet.width != 64:
        raise UserError(f"timm's ResNets have width 64, not {resnet.width}. Use torchvision.")
    block = f"timm.models.resnet.{'Bottleneck' if resnet.bottleneck else 'BasicBlock'}"
    lines = [f"model = timm.models.ResNet({block}, {resnet.blocks}, num_classes=0)"]
    if resnet.stem == "cifar":
        lines += [
            "model.conv1 = torch.nn.Conv2d(3, 64, 3, 1, 1, bias=False)",
            "model.maxpool = torch.nn.Identity()",
        ]
    return lines
