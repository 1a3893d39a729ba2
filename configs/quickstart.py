"""scikit-learn's digits, which need no download. Under two minutes on two CPU cores."""

from ml_collections import ConfigDict

from mvmoco_jax.config import everyday_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = everyday_config(preset)
    config.epochs = 60
    config.batch_size = 64
    config.log_every_steps = 10
    config.data.name = "digits"
    config.data.image_size = 16
    config.model.backbone = "resnet10"
    config.model.width = 16
    config.method.queue_size = 256
    config.augment.crop_area = (0.5, 1.0)
    config.augment.flip = 0.0  # a mirrored digit is another shape
    config.eval.neighbours = 20
    if preset == "mvmoco":
        config.epochs = 30
        return config
    config.model.bn_groups = 2
    if config.method.grid > 1:
        config.method.momentum = 0.95  # suits a short run, but can collapse plain heads
    return config
