"""The methods, as differences from the schema's defaults."""

from typing import Any

from mvmoco_jax.errors import UserError

DEFAULT_PRESET = "mvmoco"
BN_PROJECTOR = "512 bias bn relu, 128 bias bn"
BN_PREDICTOR = "512 bias bn relu, 128 bias"

# The papers' methods keep their SGD. The schema's Muon and its rates are ours.
_SGD: dict[str, Any] = {
    "method.momentum": 0.99,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.2,
    "optimizer.weight_decay": 5e-4,
    "optimizer.schedule": "cosine",
    "optimizer.warmup_epochs": 0.0,
}
_WHOLE_VIEW: dict[str, Any] = {
    "method.grid": 1,
    "method.subset": 1,
    "augment.crop_area": (0.2, 1.0),
    "optimizer.learning_rate": 0.06,
}
_QUEUES: dict[str, Any] = {
    **_SGD,
    "model.bn_groups": 8,
    "method.negatives": "queue",
    "method.every_view": False,
}
_SYMMETRIC: dict[str, Any] = {
    **_SGD,
    "method.targets": 1,
    "method.negatives": "batch",
    "method.mask_own_image": False,
    "method.symmetric": True,
    "method.every_view": False,
    "method.temperature": 1.0,
}
_MOCO_V1: dict[str, Any] = {
    **_QUEUES,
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

PRESETS: dict[str, dict[str, Any]] = {
    "moco_v1": _MOCO_V1,
    "moco_v2": {
        **_MOCO_V1,
        "model.projector": "same bias relu, 128 bias",
        "method.temperature": 0.2,
    },
    "moco_v3": {
        **_SYMMETRIC,
        **_WHOLE_VIEW,
        "model.projector": "4096 bn relu, 256 bn_plain",
        "model.predictor": "4096 bn relu, 256",
        "method.momentum_schedule": "cosine",
        "method.loss_scale": "two_tau",
    },
    "multiview": {**_MOCO_V1, "method.targets": 3},
    "multiview_star": {**_MOCO_V1, "method.targets": 3, "method.topology": "star"},
    "fast_moco": {
        **_SYMMETRIC,
        "model.projector": "2048 bias bn relu, 2048 bias bn relu, 2048 bias bn",
        "model.predictor": "512 bias bn relu, 2048 bias",
    },
    "byol": {
        **_SYMMETRIC,
        **_WHOLE_VIEW,
        "model.projector": "4096 bias bn relu, 256",
        "model.predictor": "4096 bias bn relu, 256",
        "method.objective": "byol",
        "method.momentum": 0.996,
        "method.momentum_schedule": "cosine",
        "method.loss_scale": "sum",
        "optimizer.learning_rate": 0.2,  # its gradient is not divided by a temperature
    },
    "mvmoco_plain": {**_QUEUES, "method.targets": 3},  # the two papers, joined as they are
    "mvmoco": _SGD,
}


def paper_fields(preset: str) -> dict[str, Any]:
    if preset not in PRESETS:
        raise UserError(f"Unknown preset {preset!r}. Choose one of: {', '.join(PRESETS)}.")
    return {"preset": preset, "encoder.crop": "centre", **PRESETS[preset]}


def everyday_fields(preset: str) -> dict[str, Any]:
    if preset == DEFAULT_PRESET:
        return {}
    fields = paper_fields(preset) | {"method.momentum": _SGD["method.momentum"]}
    del fields["encoder.crop"]
    for name in ("momentum_schedule", "queue_size", "temperature", "loss_scale"):
        fields.pop(f"method.{name}", None)
    if fields.get("model.predictor") != "":
        return fields | {"model.projector": BN_PROJECTOR, "model.predictor": BN_PREDICTOR}
    return (
        fields if preset == "moco_v1" else fields | {"model.projector": "512 bias relu, 128 bias"}
    )
