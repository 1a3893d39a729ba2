"""Finds the online backbone among a checkpoint's tensors, and accounts for all the others."""

import math
import re
from collections.abc import Mapping

import numpy as np

from mvmoco_jax.models.vit import position_table

# What parallel and compiled models, MoCo v1 to v3, solo-learn and lightly put before its names.
_WRAPPER = re.compile(r"(module\.|_orig_mod\.|model\.)*")
_BACKBONE = re.compile(r"(encoder_q\.|base_encoder\.|backbone\.|encoder\.)?")
# Classifiers, heads, targets and queues, which a run makes anew.
_BESIDE = re.compile(
    r"((encoder_q\.|base_encoder\.|backbone\.|encoder\.)?(fc|head)|encoder_k|momentum_\w+"
    r"|\w+_momentum|predictor|projector|projection_head|classifier)\..*"
    r"|queue|queue_ptr|.*\.num_batches_tracked"
)


def backbone_tensors(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Under torchvision's names. A tensor that is not understood stays, and is then refused."""
    found = {}
    for original, tensor in tensors.items():
        name = _WRAPPER.sub("", original, count=1)
        if not _BESIDE.fullmatch(name):
            name = _BACKBONE.sub("", name, count=1)
            found[f"{original} (a second {name})" if name in found else name] = tensor
    if "pos_embed" in found and _is_ours(found["pos_embed"]):
        del found["pos_embed"]
    return {name: np.asarray(tensor, np.float32) for name, tensor in found.items()}


def _is_ours(positions: np.ndarray) -> bool:
    """Whether these are the sines and cosines that our ViTs compute, and not learned ones."""
    ours = position_table(math.isqrt(positions.shape[1] - 1), positions.shape[2])
    return ours.shape == positions.shape and np.allclose(ours, positions, atol=1e-3)
