"""Your own images, from 200 to a million. Give `data.path`; the run prints what it chose."""

from ml_collections import ConfigDict

from mvmoco_jax.config import everyday_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = everyday_config(preset)
    config.data.name = ""
    config.log_every_steps = 10
    config.epochs = config.batch_size = config.data.image_size = "auto"
    config.model.backbone = config.model.width = config.model.stem = "auto"
    config.method.queue_size = config.method.momentum = "auto"
    if config.model.bn_groups > 1:
        config.model.bn_groups = "auto"
    config.eval.neighbours = "auto"
    config.optimizer.warmup_epochs = 1.0
    if preset == "mvmoco":  # whose own values these are, unless there is a teacher
        config.method.targets = config.method.grid = config.method.subset = "auto"
    return config
