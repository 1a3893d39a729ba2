"""ResNet-50 on ImageNet, streamed from `data.path`, for eight accelerators or more.

The optimiser and the augmentation are Fast-MoCo's. It has never been run on ImageNet.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config, paper_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = load_config(f"papers/fast_moco:{preset}")
    config.data.loader = "streaming"
    config.method.queue_size = 65536
    if config.model.bn_groups > 1:
        config.model.bn_groups = 16
    if preset in ("mvmoco", "mvmoco_plain"):
        heads = paper_config("fast_moco").model
        config.model.projector, config.model.predictor = heads.projector, heads.predictor
    return config
