"""Adapts DINOv2-small, or other `model.weights`, to your own images. Give `data.path`."""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = load_config(f"folder:{preset}")
    config.model.weights = "facebook/dinov2-small"
    config.model.trained_blocks = 2
    config.data.kept_views = "auto"
    config.encoder.blend = "auto"
    config.eval.every_epochs = 0  # a score would take longer than the training
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 0.02
    config.optimizer.pretrained_share = 0.4
    config.optimizer.weight_decay = 0.0
    config.optimizer.schedule = "linear"
    config.optimizer.warmup_epochs = 0.5
    if preset == "mvmoco":  # here further targets and queues scored lower, and patches cost more
        config.method.targets = config.method.grid = config.method.subset = 1
        config.method.negatives = "batch"
    return config
