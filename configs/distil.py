"""A small ResNet that learns from DINOv2-small, or another `method.teacher`. Give `data.path`."""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = load_config(f"folder:{preset}")
    config.method.teacher = "facebook/dinov2-small"
    config.model.backbone = "resnet10"
    config.model.width = 32
    if preset == "mvmoco":
        config.method.targets = 0
    return config
