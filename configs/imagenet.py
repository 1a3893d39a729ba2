"""ResNet-50 on ImageNet, streamed from `data.path`, for eight accelerators or more.

The optimiser and the augmentation are Fast-MoCo's. It has never been run on ImageNet.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = load_config(f"papers/fast_moco:{preset}")
    config.data.loader = "streaming"
    config.method.queue_size = 65536
    if config.model.bn_groups > 1:
        config.model.bn_groups = 16
        config.method.shuffle = "even"
    if preset in ("mvmoco", "mvmoco_plain"):
        # Fast-MoCo's heads but for their ends: with its 2,048 features, a queue would take 537 MB.
        config.model.projector = "2048 bias bn relu, 2048 bias bn relu, 256 bias bn"
        config.model.predictor = "512 bias bn relu, 256 bias"
    return config
