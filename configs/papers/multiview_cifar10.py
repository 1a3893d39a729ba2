"""Multi-view MoCo: ResNet-50 on CIFAR-10. Score it with --protocol linear_multiview.

The paper takes all that it does not name from MoCo v1, and averages five seeds.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "multiview") -> ConfigDict:
    config = load_config(f"papers/moco_v1:{preset}")
    config.batch_size = 16  # Ours: the rate stays 0.03, since the paper names no other.
    config.data.name = "cifar10"
    config.data.image_size = 32  # Ours: the images' own size.
    # Ours: its "standard ResNet" gets the usual 3 x 3 stem for 32 pixels, without a max-pool.
    config.model.stem = "cifar"
    if config.model.bn_groups != 1:
        config.model.bn_groups = 2  # Ours: the fewest with which shuffling the keys has an effect.
    return config
