"""MoCo v2: ResNet-50 on ImageNet. Score it with --protocol linear_moco."""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "moco_v2") -> ConfigDict:
    config = load_config(f"papers/moco_v1:{preset}")
    config.augment.grey_first = False
    config.augment.jitter = 0.8
    config.augment.jitter_strengths = (0.4, 0.4, 0.4, 0.1)
    config.augment.blur = 0.5
    config.optimizer.schedule = "cosine_by_epoch"
    return config
