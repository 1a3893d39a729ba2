"""MoCo v3: ViT-B/16 on ImageNet."""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "moco_v3") -> ConfigDict:
    config = load_config(f"papers/moco_v3_vit_small:{preset}")
    config.model.backbone = "vit_base"
    return config
