"""Every field and its default: the `mvmoco_plain` method with ResNet-18 on CIFAR-10.

`docs/configuration.md` explains the fields. A stored run takes these values for the fields that it
lacks, and sweeps name runs by their differences from them, so better values belong in a preset.
"""

from dataclasses import asdict

from ml_collections import ConfigDict

from mvmoco_jax.augment.recipes import RECIPES, Recipe

AUTO = "auto"
BN_PROJECTOR = "512 bias bn relu, 128 bias bn"
BN_PREDICTOR = "512 bias bn relu, 128 bias"


def defaults() -> ConfigDict:
    fields = {
        "preset": "mvmoco_plain",
        "seed": 0,
        "epochs": 200,
        "batch_size": 512,
        "precision": "auto",
        "log_every_steps": 50,
        "data": {
            "path": "",
            "name": "cifar10",
            "image_size": 32,
            "labels": AUTO,
            "holdout": 0.0,
            "stored_size": AUTO,
            "loader": AUTO,
            "workers": 0,
        },
        "model": {
            "weights": "",
            "freeze_pretrained_statistics": True,
            "backbone": "resnet18",
            "width": 64,
            "stem": "cifar",
            "bn_groups": 8,
            "zero_last_scale": False,
            "remat": False,
            "projector": BN_PROJECTOR,
            "predictor": BN_PREDICTOR,
        },
        "method": {
            "targets": 3,
            "topology": "chain",
            "momentum": 0.99,
            "momentum_schedule": "constant",
            "negatives": "queue",
            "queue_size": 4096,
            "mask_own_image": True,
            "queries": "divide_encode_combine",
            "grid": 2,
            "subset": 2,
            "combine_stage": 0,
            "local_crops": 0,
            "same_view": False,
            "symmetric": False,
            "every_view": False,
            "temperature": 0.2,
            "loss_scale": "mean",
        },
        # A quarter of a small crop shows too little, so patches need larger crops than MoCo's.
        "augment": {
            "recipe": "photo",
            **asdict(Recipe(crop_area=(0.5, 1.0))),
            **{field: AUTO for changes in RECIPES.values() for field in changes},
            "views": (),
        },
        "optimizer": {
            "name": "sgd",
            "learning_rate": 0.2,
            "base_batch_size": 0,
            "pretrained_share": 0.03,
            "momentum": 0.9,
            "weight_decay": 5e-4,
            "decay_norms_and_biases": True,
            "trust": 0.001,
            "clip_norm": 0.0,
            "schedule": "cosine",
            "warmup_epochs": 0.0,
            "warmup_from": 0.0,
            "milestones": (0.6, 0.8),
            "milestone_factor": 0.1,
            "constant_predictor_rate": False,
        },
        "checkpoint": {"every_steps": 1000, "every_minutes": 5.0, "keep": 3},
        "eval": {"every_epochs": 10, "neighbours": 200, "train_images": 100_000},
        "profile": {"steps": 0, "after_step": 10},
    }
    # Types are checked in `fields.py`, which also takes a Path for text or a list for a tuple.
    return ConfigDict(fields, type_safe=False).lock()
