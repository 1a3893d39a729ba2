"""Fast-MoCo: ResNet-50 on ImageNet. Score it with --protocol linear_fast_moco.

The paper also trains for 200 and 400 epochs. Ours: the target starts as a copy, not afresh.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import paper_config


def get_config(preset: str = "fast_moco") -> ConfigDict:
    config = paper_config(preset)
    config.epochs = 100
    config.batch_size = 512
    config.data.name = ""
    config.data.image_size = 224
    config.data.stored_size = 1024  # Ours: the few larger pictures are read from a smaller copy.
    config.model.backbone = "resnet50"
    config.model.stem = "imagenet"
    config.model.zero_last_scale = True
    config.augment.crop_area = (0.2, 1.0)
    config.augment.interpolation = "bicubic"
    config.augment.blur = 0.5
    config.optimizer.name = "sgd"
    config.optimizer.learning_rate = 0.1
    config.optimizer.weight_decay = 1e-4
    config.optimizer.warmup_epochs = 1.0
    config.optimizer.warmup_from = 0.25
    config.optimizer.clip_norm = 1.0
    config.optimizer.constant_predictor_rate = True
    return config
