"""MoCo's CIFAR-10 demo: ResNet-18, with the asymmetric loss.

Ours: kNN is on the backbone's features, where the demo scores the head's.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import paper_config


def get_config(preset: str = "moco_v1") -> ConfigDict:
    config = paper_config(preset)
    config.epochs = 200
    config.batch_size = 512
    config.model.backbone = "resnet18"
    config.model.stem = "cifar"
    config.method.queue_size = 4096
    config.method.momentum = 0.99
    config.method.temperature = 0.1
    config.augment.crop_area = (0.08, 1.0)
    config.optimizer.name = "sgd"
    config.optimizer.learning_rate = 0.06
    config.optimizer.weight_decay = 5e-4
    config.optimizer.schedule = "cosine_by_epoch"
    return config
