"""A backbone's weights under torchvision's and timm's names and layouts, which other tools read."""

import re
from typing import NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mvmoco_jax.models.backbone import Backbone, Variables
from mvmoco_jax.models.family import Architecture, Tensors

_LEAVES = {
    ("params", "kernel"): "weight",
    ("params", "scale"): "weight",
    ("params", "bias"): "bias",
    ("batch_stats", "mean"): "running_mean",
    ("batch_stats", "var"): "running_var",
}
_TORCH_AXES = {2: (1, 0), 4: (3, 2, 0, 1)}  # of dense and convolutional kernels


def _torch_name(path: tuple[str, ...]) -> str:
    collection, *modules, leaf = path
    name = ".".join([*modules, _LEAVES.get((collection, leaf), leaf)])
    return re.sub(r"_(\d)", r".\1", name)


def _transposed(x: np.ndarray, back: bool = False) -> np.ndarray:
    axes = _TORCH_AXES.get(x.ndim, range(x.ndim))
    return np.transpose(x, np.argsort(axes) if back else axes)


def to_tensors(variables: Variables) -> Tensors:
    leaves = flatten_dict(variables).items()
    return {_torch_name(path): np.ascontiguousarray(_transposed(x)) for path, x in leaves}


class Weights(NamedTuple):
    tensors: Tensors
    mean: tuple[float, ...]  # of the inputs, on the 0-1 scale
    std: tuple[float, ...]
    architecture: Architecture  # the nearest
    size: int | None = None  # of the images that they are made for, where that is known
    crop: str = "whole"
    bands: tuple[int, ...] = ()  # these two as in `InputFormat`
    ranges: tuple[tuple[float, float], ...] = ()

    def variables(self, backbone: Backbone) -> Variables:
        """Raises ValueError unless the tensors are exactly those of this backbone."""
        like = backbone.abstract_variables(channels=len(self.mean))
        paths = {_torch_name(path): (path, leaf) for path, leaf in flatten_dict(like).items()}
        arrays = {name: _transposed(x, back=True) for name, x in self.tensors.items()}
        faults = {
            "missing": [name for name in paths if name not in arrays],
            "unexpected": [name for name in arrays if name not in paths],
            "of another shape": [
                name
                for name, x in arrays.items()
                if name in paths and x.shape != paths[name][1].shape
            ],
            "not finite": [name for name, x in arrays.items() if not np.isfinite(x).all()],
        }
        if any(faults.values()):
            raise ValueError(
                "; ".join(
                    f"{len(names)} {fault} ({', '.join(names[:3])})"
                    for fault, names in faults.items()
                    if names
                )
            )
        result: Variables = unflatten_dict({paths[name][0]: x for name, x in arrays.items()})
        return result
