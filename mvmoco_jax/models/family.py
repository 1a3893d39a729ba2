"""What the rest of the package needs to know of a family of backbones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mvmoco_jax.models.backbone import Backbone

Tensors = Mapping[str, np.ndarray]  # under PyTorch's names, and in its layouts


class Architecture(NamedTuple):
    backbone: str
    width: int
    stem: str

    def fields(self) -> dict[str, Any]:
        return {f"model.{name}": value for name, value in self._asdict().items()}


class Node(NamedTuple):
    """An ONNX operation."""

    operation: str
    inputs: Sequence[str]
    output: str
    attributes: Mapping[str, Any]


class Export(NamedTuple):
    """A backbone, as another program wants it."""

    tensors: Tensors  # under that program's names
    lines: Sequence[str] = ()  # that build the network there: as `model`, or in its config
    nodes: Sequence[Node] = ()  # for ONNX, a graph from "images" to "embeddings"


@dataclass(frozen=True)
class Family:
    """A new family is a file with one of these, and its entry in `families.py`.

    Attributes:
        backbones: for each value of `model.backbone`, what builds it from `Backbone`'s fields.
        recognise: the nearest of those backbones to some pretrained tensors, or None if the
            tensors are of another family.
        own_names: pretrained tensors under the names of the backbone's own layers.
        check: raises `UserError` for a backbone whose sizes cannot work.
        exports: for each format of `mvmoco export`, a function of the backbone and its tensors.
    """

    backbones: dict[str, Callable[..., Backbone]]
    recognise: Callable[[Tensors], Architecture | None] = lambda tensors: None
    own_names: Callable[[Tensors], Tensors] = lambda tensors: tensors
    check: Callable[[Any], None] = lambda backbone: None
    exports: Mapping[str, Callable[[Any, Tensors], Export]] = field(default_factory=dict)
