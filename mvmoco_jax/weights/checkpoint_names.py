"""Finds the online backbone among a checkpoint's tensors, and accounts for all the others."""

import re
from collections.abc import Mapping

import numpy as np

# What parallel and compiled models, MoCo v1 to v3, solo-learn and lightly put before its names.
_WRAPPER = re.compile(r"(module\.|_orig_mod\.|model\.)*")
_BACKBONE = re.compile(r"(encoder_q\.|base_encoder\.|backbone\.|encoder\.)?")
# Classifiers, heads, targets and queues, which a run makes anew.
_BESIDE = re.compile(
    r"((encoder_q\.|base_encoder\.|backbone\.|encoder\.)?fc|encoder_k|momentum_\w+|\w+_momentum"
    r"|predictor|projector|projection_head|classifier)\..*|queue|queue_ptr|.*\.num_batches_tracked"
)


def backbone_tensors(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Under torchvision's names. A tensor that is not understood stays, and is then refused."""
    found = {}
    for original, tensor in tensors.items():
        name = _WRAPPER.sub("", original, count=1)
        if not _BESIDE.fullmatch(name):
            name = _BACKBONE.sub("", name, count=1)
            found[f"{original} (a second {name})" if name in found else name] = tensor
    return {name: np.asarray(tensor, np.float32) for name, tensor in found.items()}
