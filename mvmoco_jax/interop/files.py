"""Weights in files: safetensors with their inputs' format, and PyTorch's own."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import plain_path
from mvmoco_jax.interop.checkpoint_names import find_backbone
from mvmoco_jax.interop.model_config import config_beside
from mvmoco_jax.interop.torch_file import read_torch_file
from mvmoco_jax.interop.weights import Weights
from mvmoco_jax.models.families import BACKBONES, require_known
from mvmoco_jax.models.family import Tensors, Unsupported
from mvmoco_jax.models.options import parse_options

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_OWN_KEYS = ("mean", "std", "size", "crop", "options")
_OPTIONAL_KEYS = ("bands", "ranges")


def describe_inputs(inputs: InputFormat | Weights) -> dict[str, str]:
    """As JSON texts, for a file's metadata."""
    keys = ("mean", "std", "size", "crop", *_OPTIONAL_KEYS)
    return {key: json.dumps(getattr(inputs, key)) for key in keys}


def to_safetensors(tensors: Tensors, inputs: InputFormat | Weights, options: Any) -> bytes:
    counters = {
        name.replace("running_mean", "num_batches_tracked"): np.zeros((), np.int64)
        for name in tensors
        if name.endswith("running_mean")
    }
    metadata = {"format": "pt", "options": json.dumps(options), **describe_inputs(inputs)}
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous | counters, metadata)


def copy_of(weights: Weights) -> bytes:
    """A file that `read_weights` reads as the same."""
    standard = BACKBONES[weights.architecture.backbone]()
    options = parse_options(weights.architecture.options, standard)
    unseen = {name: getattr(standard, name) for name in standard.unseen_options}
    return to_safetensors(weights.tensors, weights, unseen | options)


def read_weights(path: Path, shown: str = "") -> Weights:
    """The inputs' statistics are the file's own, or its config's, or else ImageNet's."""
    shown = shown or str(path)
    try:
        tensors, own = _read_tensors(path, shown)
        config = own if own.get("options") else config_beside(path) | own
        require_known(config)
        architecture, tensors, size = find_backbone(tensors, config)
    except Unsupported as error:
        raise unsupported(shown, error) from None
    channels = np.size(own["mean"]) if np.ndim(own.get("mean", 0)) else 3
    statistics = _IMAGENET | config
    mean, std = (tuple(np.broadcast_to(statistics[key], channels).tolist()) for key in _IMAGENET)
    size = own.get("size") if own else size  # we know a run's size, or else nobody does
    bands, ranges = tuple(own.get("bands", ())), tuple(map(tuple, own.get("ranges", ())))
    return Weights(tensors, mean, std, architecture, size, own.get("crop", "whole"), bands, ranges)


def is_our_export(path: Path) -> bool:
    """Another program that saves it again leaves out our metadata."""
    try:
        with plain_path(path) as plain, safetensors.safe_open(plain, "numpy") as file:
            return set(_OWN_KEYS) <= set(file.metadata() or ())
    except (OSError, safetensors.SafetensorError):
        return False


def unsupported(name: str, error: Unsupported) -> UserError:
    return UserError(
        f"{name} cannot be used: it holds {error}.\nGive a plain ResNet or ViT, or a DINOv2 up to "
        "the large one, as a state dict or a model's folder."
    )


def _read_tensors(path: Path, shown: str) -> tuple[Tensors, dict[str, Any]]:
    """And what our own metadata says."""
    with path.open("rb") as file:
        first = file.read(9)
    is_safetensors = first.endswith(b"{") and not any(first[4:8])
    if not is_safetensors and len(first) == 9 and not first.startswith((b"PK", b"\x80")):
        raise UserError(f"{shown} is neither a safetensors file nor one that torch.save wrote.")
    try:
        if not is_safetensors:
            return read_torch_file(path), {}
        with plain_path(path) as plain, safetensors.safe_open(plain, "numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        keys = _OWN_KEYS + _OPTIONAL_KEYS if "mean" in metadata else ()
        return tensors, {key: json.loads(metadata[key]) for key in keys if key in metadata}
    except (Unsupported, MemoryError):
        raise
    except Exception as error:  # damage surfaces as nearly any type
        raise UserError(f"{shown} is cut short or damaged. Fetch or save it again.") from error
