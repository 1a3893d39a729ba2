"""MoCo v3: ViT-S/16 on ImageNet.

With the preset fast_moco it divides its views, which is ours: Fast-MoCo leaves ViTs to future work.
"""

from ml_collections import ConfigDict

from mvmoco_jax.config import load_config


def get_config(preset: str = "moco_v3") -> ConfigDict:
    config = load_config(f"papers/moco_v3_resnet50:{preset}")
    config.epochs = 300
    config.model.backbone = "vit_small"
    config.model.zero_last_scale = False
    config.model.projector = "4096 bn relu, 4096 bn relu, 256 bn_plain"
    config.model.predictor = "4096 bn relu, 256 bn_plain"
    config.method.temperature = 0.2
    config.augment.crop_area = (0.08, 1.0)
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 1.5e-4
    config.optimizer.weight_decay = 0.1
    config.optimizer.decay_norms_and_biases = True
    config.optimizer.warmup_epochs = 40.0
    return config
