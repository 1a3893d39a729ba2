"""MoCo v1: ResNet-50 on ImageNet. Score it with --protocol linear_moco.

Here and in the other papers' recipes, "Ours" marks what a paper leaves open.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import paper_config


def get_config(preset: str = "moco_v1") -> ConfigDict:
    config = paper_config(preset)
    config.epochs = 200
    config.batch_size = 256
    config.data.name = ""
    config.data.image_size = 224
    config.data.stored_size = 1024  # Ours: the few larger pictures are read from a smaller copy.
    config.model.backbone = "resnet50"
    config.model.stem = "imagenet"
    if config.model.bn_groups > 1:
        config.model.bn_groups = "auto"  # 32 images each, as on the paper's eight GPUs
    config.augment.crop_area = (0.2, 1.0)
    config.augment.grey_first = True
    config.augment.jitter = 1.0
    config.augment.jitter_strengths = (0.4, 0.4, 0.4, 0.4)
    config.optimizer.name = "sgd"
    config.optimizer.learning_rate = 0.03
    config.optimizer.weight_decay = 1e-4
    config.optimizer.schedule = "step"
    config.optimizer.milestones = (120 / 200, 160 / 200)
    return config
