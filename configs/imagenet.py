"""ResNet-50 on ImageNet, streamed from `data.path`, for eight accelerators or more.

The optimiser and the augmentation are Fast-MoCo's. It has never been run on ImageNet.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import paper_config


def get_config(preset: str = "mvmoco") -> ConfigDict:
    config = paper_config(preset)
    config.epochs = 100
    config.data.name = ""
    config.data.image_size = 224
    config.data.loader = "streaming"
    config.data.stored_size = 1024  # all but the largest pictures are read in place
    config.model.backbone = "resnet50"
    config.model.stem = "imagenet"
    config.model.zero_last_scale = True
    config.method.queue_size = 65536
    if config.model.bn_groups > 1:
        config.model.bn_groups = 16
    if preset == "mvmoco":
        heads = paper_config("fast_moco").model
        config.model.projector, config.model.predictor = heads.projector, heads.predictor
    config.augment.crop_area = (0.2, 1.0)
    config.augment.interpolation = "bicubic"
    config.augment.blur = 0.5
    config.optimizer.learning_rate = 0.1
    config.optimizer.weight_decay = 1e-4
    config.optimizer.warmup_epochs = 1.0
    config.optimizer.warmup_from = 0.25
    config.optimizer.clip_norm = 1.0
    config.optimizer.constant_predictor_rate = True
    return config
