"""The methods, as differences from the defaults."""

from typing import Any

from ml_collections import ConfigDict

from mvmoco_jax.config.defaults import AUTO, BN_PREDICTOR, BN_PROJECTOR, defaults
from mvmoco_jax.errors import UserError

DEFAULT_PRESET = "mvmoco"

_WHOLE_VIEW: dict[str, Any] = {
    "method.grid": 1,
    "method.subset": 1,
    "augment.crop_area": (0.2, 1.0),
    "optimizer.learning_rate": 0.06,
}
_MOCO_V1: dict[str, Any] = {
    **_WHOLE_VIEW,
    "model.projector": "128 bias",
    "model.predictor": "",
    "method.targets": 1,
    "method.momentum": 0.999,
    "method.queue_size": 65536,
    "method.mask_own_image": False,
    "method.temperature": 0.07,
    "method.loss_scale": "sum",
}
_BATCH_NEGATIVES: dict[str, Any] = {
    "model.bn_groups": 1,
    "method.targets": 1,
    "method.negatives": "batch",
    "method.mask_own_image": False,
    "method.symmetric": True,
    "method.temperature": 1.0,
}

PRESETS: dict[str, dict[str, Any]] = {
    "moco_v1": _MOCO_V1,
    "moco_v2": {
        **_MOCO_V1,
        "model.projector": "same bias relu, 128 bias",
        "method.temperature": 0.2,
    },
    "moco_v3": {
        **_WHOLE_VIEW,
        **_BATCH_NEGATIVES,
        "model.projector": "4096 bn relu, 256 bn_plain",
        "model.predictor": "4096 bn relu, 256",
        "method.momentum_schedule": "cosine",
        "method.loss_scale": "two_tau",
    },
    "multiview": {**_MOCO_V1, "method.targets": 3},
    "multiview_star": {**_MOCO_V1, "method.targets": 3, "method.topology": "star"},
    "fast_moco": {
        **_BATCH_NEGATIVES,
        "model.projector": "2048 bias bn relu, 2048 bias bn relu, 2048 bias bn",
        "model.predictor": "512 bias bn relu, 2048 bias",
    },
    "mvmoco_plain": {},  # the two papers, joined as they are
    "mvmoco": {
        "model.bn_groups": 1,
        "method.targets": 2,
        "method.every_view": True,
        "method.negatives": "both",
    },
}

# Ours, chosen on held-out images. The papers' methods keep their SGD.
_TUNED: dict[str, Any] = {
    "method.momentum": AUTO,
    "optimizer.name": AUTO,
    "optimizer.learning_rate": AUTO,
    "optimizer.weight_decay": AUTO,
    "optimizer.schedule": "linear",
    "optimizer.warmup_epochs": 0.5,
}


def paper_config(preset: str = DEFAULT_PRESET) -> ConfigDict:
    """The preset with its paper's heads, queue, temperature, momentum and loss scale.

    Data, backbone, optimiser and augmentation still suit CIFAR, and are a recipe's to set.
    """
    if preset not in PRESETS:
        raise UserError(f"Unknown preset {preset!r}. Choose one of: {', '.join(PRESETS)}.")
    config = defaults()
    config.preset = preset
    config.update_from_flattened_dict(PRESETS[preset])
    return config


def everyday_config(preset: str = DEFAULT_PRESET) -> ConfigDict:
    """The preset's structure, with heads and rates for thousands of images instead of millions."""
    config, usual = paper_config(preset), defaults()
    for field in ("momentum", "momentum_schedule", "queue_size", "temperature", "loss_scale"):
        config.method[field] = usual.method[field]
    if config.model.predictor:
        config.model.projector, config.model.predictor = BN_PROJECTOR, BN_PREDICTOR
    elif preset != "moco_v1":
        config.model.projector = "512 bias relu, 128 bias"
    if preset == "mvmoco":
        config.update_from_flattened_dict(_TUNED)
    return config
