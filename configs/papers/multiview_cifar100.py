"""Multi-view MoCo: ResNet-50 on CIFAR-100. The choices that are ours are those for CIFAR-10."""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "multiview") -> ConfigDict:
    config = load_config(f"papers/multiview_cifar10:{preset}")
    config.data.name = "cifar100"
    return config
