"""Weights in files: safetensors with their inputs' statistics, and PyTorch's own format."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mvmoco_jax.errors import UserError
from mvmoco_jax.files import plain_path
from mvmoco_jax.interop.checkpoint_names import backbone_tensors
from mvmoco_jax.interop.torch_file import read_torch_file
from mvmoco_jax.interop.weights import Weights

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def to_safetensors(weights: Weights) -> bytes:
    counters = {
        name.replace("running_mean", "num_batches_tracked"): np.zeros((), np.int64)
        for name in weights.tensors
        if name.endswith("running_mean")
    }
    metadata = {"format": "pt", "mean": json.dumps(weights.mean), "std": json.dumps(weights.std)}
    return safetensors.numpy.save({**weights.tensors, **counters}, metadata)


def read_weights(path: Path, shown: str = "") -> Weights:
    """The inputs' statistics are the file's own, or timm's beside it, or else ImageNet's."""
    with path.open("rb") as file:
        is_safetensors = file.read(9).endswith(b"{")
    try:
        if is_safetensors:
            with plain_path(path) as plain, safetensors.safe_open(plain, "numpy") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                metadata = file.metadata() or {}
            own = {key: json.loads(metadata[key]) for key in _IMAGENET if key in metadata}
        else:
            tensors, own = read_torch_file(path), {}
        statistics = _IMAGENET | _timm_settings(path) | own
        channels = np.size(own["mean"]) if np.ndim(own.get("mean", 0)) else 3
        mean, std = (
            tuple(np.broadcast_to(statistics[key], channels).tolist()) for key in _IMAGENET
        )
        return Weights(backbone_tensors(tensors), mean, std)
    except Exception as error:  # damage surfaces as nearly any type
        raise UserError(
            f"{shown or path} is cut short, or is neither a safetensors file nor a state dict "
            "that torch.save wrote. Fetch or save it again."
        ) from error


def _timm_settings(weights: Path) -> dict[str, Any]:
    config = weights.with_name("config.json")
    return (
        dict(json.loads(config.read_bytes()).get("pretrained_cfg", {})) if config.exists() else {}
    )
