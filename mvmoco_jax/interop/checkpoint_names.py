"""Finds the online backbone among a checkpoint's tensors, under whatever name it was saved."""

import re
from collections.abc import Iterator

import numpy as np

from mvmoco_jax.models.families import recognise
from mvmoco_jax.models.family import ModelConfig, Recognised, Tensors, Unsupported

_WRAPPER = re.compile(r"\b(module|_orig_mod)\.")  # of parallel and compiled models
_TARGET = re.compile(r"(^|[._])(ema|momentum|teacher|target|k|key)([._]|$)")
# Classifiers, heads and counters among a backbone's own names, which a run makes anew.
_BESIDE = re.compile(
    r"(fc|head|classifier|projector|predictor|projection_head)\..*|(.*\.)?num_batches_tracked"
)


def find_backbone(tensors: Tensors, config: ModelConfig) -> Recognised:
    """Whatever lies beside it is left out. A tensor within it that is not understood stays."""
    found = dict(_backbones({_WRAPPER.sub("", name): tensors[name] for name in tensors}, config))
    if not found:
        examples = ", ".join(list(tensors)[:3]) or "it has none"
        raise Unsupported(f"a model whose tensors are of no known backbone ({examples})")
    online = [prefix for prefix in found if not _TARGET.search(prefix)] or list(found)
    first, *others = (found[prefix].tensors for prefix in online)
    for other in others:  # Fast-MoCo saves one backbone under two names
        if other.keys() != first.keys() or any((other[n] != first[n]).any() for n in first):
            raise Unsupported(f"several backbones ({', '.join(online)}), of which none is a target")
    return found[online[0]]


def _backbones(
    tensors: Tensors, config: ModelConfig, prefix: str = ""
) -> Iterator[tuple[str, Recognised]]:
    own = {n: np.asarray(x, np.float32) for n, x in tensors.items() if not _BESIDE.fullmatch(n)}
    if recognised := recognise(own, config):
        yield prefix.rstrip("."), recognised
        return
    parts: dict[str, dict[str, np.ndarray]] = {}
    for name, tensor in own.items():
        first, _, rest = name.partition(".")
        if rest:
            parts.setdefault(first, {})[rest] = tensor
    for first, part in parts.items():
        yield from _backbones(part, config, f"{prefix}{first}.")
