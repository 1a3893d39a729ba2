"""What transformers and timm write beside a model's weights."""

import json
from pathlib import Path
from typing import Any

from mvmoco_jax.errors import UserError, brief

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is no JSON object: {brief(error)}.") from None


def config_beside(weights: Path) -> dict[str, Any]:
    """With the inputs' "mean", "std" and "size", where they are given."""
    config = read_json(weights.with_name(CONFIG))
    if weights.name not in WEIGHTS_FILES and "pretrained_cfg" not in config:
        return {}  # it describes something else, such as the run that saved the file
    timm, processor = config.get("pretrained_cfg", {}), read_json(weights.with_name(PREPROCESSOR))
    size = processor.get("crop_size") or processor.get("size") or timm.get("input_size", [0])[-1]
    inputs = {
        "mean": processor.get("image_mean", timm.get("mean")),
        "std": processor.get("image_std", timm.get("std")),
        "size": min(filter(None, size.values())) if isinstance(size, dict) else size or None,
    }
    if not processor.get("do_normalize", True):
        inputs |= {"mean": 0.0, "std": 1.0}
    elif config.get("model_type") == "vit":  # its processor's defaults are not ImageNet's
        inputs |= {key: 0.5 for key in ("mean", "std") if inputs[key] is None}
    return config | {key: value for key, value in inputs.items() if value is not None}
