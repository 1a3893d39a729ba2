"""A narrow ResNet-10 on CIFAR-10, sized so that a run on 10,000 images takes minutes on a CPU."""

from ml_collections import ConfigDict

from mvmoco_jax.config import everyday_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = everyday_config(preset)
    config.epochs = 20
    config.batch_size = 128
    config.log_every_steps = 10
    config.model.backbone = "resnet10"
    config.model.width = 16
    config.method.queue_size = 2048
    config.eval.every_epochs = 5
    if preset == "mvmoco":  # whose own values these are, unless there is a teacher
        method = config.method
        method.targets = method.grid = method.subset = method.temperature = "auto"
        return config
    config.model.bn_groups = 4
    if config.method.grid > 1:
        config.method.momentum = 0.95  # suits a short run, but can collapse plain heads
    return config
