"""Finds the online backbone among a checkpoint's tensors, and accounts for all the others."""

import re

import numpy as np

from mvmoco_jax.models.families import family_of, recognise
from mvmoco_jax.models.family import Tensors

# What parallel and compiled models, MoCo v1 to v3, solo-learn and lightly put before its names.
_WRAPPER = re.compile(r"(module\.|_orig_mod\.|model\.)*")
_BACKBONE = re.compile(r"(encoder_q\.|base_encoder\.|backbone\.|encoder\.)?")
# Classifiers, heads, targets and queues, which a run makes anew.
_BESIDE = re.compile(
    r"((encoder_q\.|base_encoder\.|backbone\.|encoder\.)?(fc|head)|encoder_k|momentum_\w+"
    r"|\w+_momentum|predictor|projector|projection_head|classifier)\..*"
    r"|queue|queue_ptr|.*\.num_batches_tracked"
)


def backbone_tensors(tensors: Tensors) -> Tensors:
    """Under our layers' names. A tensor that is not understood stays, and is then refused."""
    found = {}
    for original, tensor in tensors.items():
        name = _WRAPPER.sub("", original, count=1)
        if not _BESIDE.fullmatch(name):
            name = _BACKBONE.sub("", name, count=1)
            found[f"{original} (a second {name})" if name in found else name] = tensor
    found = {name: np.asarray(tensor, np.float32) for name, tensor in found.items()}
    architecture = recognise(found)
    return family_of(architecture.backbone).own_names(found) if architecture else found
