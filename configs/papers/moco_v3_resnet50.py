"""MoCo v3: ResNet-50 on ImageNet, for 100 epochs."""

from ml_collections import ConfigDict

from mvmoco_jax.config import paper_config


def get_config(preset: str = "moco_v3") -> ConfigDict:
    config = paper_config(preset)
    config.epochs = 100
    config.batch_size = 4096
    config.data.name = ""
    config.data.image_size = 224
    config.data.stored_size = 1024  # Ours: the few larger pictures are read from a smaller copy.
    config.model.backbone = "resnet50"
    config.model.stem = "imagenet"
    config.model.zero_last_scale = True
    config.augment.crop_area = (0.2, 1.0)
    config.augment.jitter_strengths = (0.4, 0.4, 0.2, 0.1)
    config.augment.views = [{"blur": 1.0}, {"blur": 0.1, "solarize": 0.2}]
    config.optimizer.name = "lars"
    config.optimizer.learning_rate = 0.6
    config.optimizer.base_batch_size = 256
    config.optimizer.weight_decay = 1e-6
    config.optimizer.decay_norms_and_biases = False
    config.optimizer.warmup_epochs = 10.0
    return config
