"""ResNet-18 on CIFAR-100, sized for one GPU: the `cifar10` recipe on other images."""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = load_config(f"cifar10:{preset}")
    config.data.name = "cifar100"
    return config
