"""A backbone's weights under torchvision's and timm's names and layouts, which other tools read."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mvmoco_jax.models.resnet import RESNETS
from mvmoco_jax.models.vit import CELLS, VITS

Variables = Mapping[str, Any]  # "params" and "batch_stats"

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


class Weights(NamedTuple):
    tensors: Mapping[str, np.ndarray]
    mean: tuple[float, ...]  # of the inputs, on the 0-1 scale
    std: tuple[float, ...]

    @classmethod
    def of(cls, variables: Variables, mean: tuple[float, ...], std: tuple[float, ...]) -> Self:
        tensors = {_torch_name(path): _transposed(x) for path, x in flatten_dict(variables).items()}
        return cls({name: np.ascontiguousarray(x) for name, x in tensors.items()}, mean, std)

    def variables(self, like: Variables) -> Variables:
        """Raises ValueError unless the tensors are exactly those of `like`."""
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

    def architecture(self) -> dict[str, Any]:
        """The nearest of our backbones, as config fields."""
        if (tokens := self.tensors.get("patch_embed.proj.weight")) is not None:
            # Both have twelve heads, so ViT-B is ViT-S at twice the width.
            name = "vit_base" if len(tokens) == VITS["vit_base"]().features else "vit_small"
            return {
                "model.backbone": name,
                "model.width": max(len(tokens) // VITS[name]().features_per_width, 1),
                "model.stem": "cifar" if tokens.shape[-1] == CELLS["cifar"] else "imagenet",
            }
        blocks = {match[0] for name in self.tensors if (match := re.match(r"layer\d\.\d+", name))}
        bottleneck = any(".conv3." in name for name in self.tensors)
        shapes = {name: resnet() for name, resnet in RESNETS.items()}
        fitting = [name for name, shape in shapes.items() if shape.bottleneck == bottleneck]
        first = self.tensors.get("conv1.weight", np.zeros((64, 3, 7, 7)))
        return {
            "model.backbone": min(fitting, key=lambda n: abs(sum(shapes[n].blocks) - len(blocks))),
            "model.width": len(first),
            "model.stem": "cifar" if first.shape[-1] == 3 else "imagenet",
        }
