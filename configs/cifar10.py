"""ResNet-18 on CIFAR-10, sized for one GPU.

The sizes are those of MoCo's CIFAR-10 demo. Nothing has been tuned on the full data set.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import everyday_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    return everyday_config(preset)
