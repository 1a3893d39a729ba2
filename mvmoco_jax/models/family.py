"""What the rest of the package needs to know of a family of backbones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from mvmoco_jax.models.backbone import Backbone

Tensors = Mapping[str, np.ndarray]  # under PyTorch's names, and in its layouts
# The `config.json` of transformers or timm. Our own files give their "options" in its place.
ModelConfig = Mapping[str, Any]


class Architecture(NamedTuple):
    backbone: str
    width: int
    stem: str
    options: str = ""  # the family's own fields, as `options.py` writes them

    def fields(self) -> dict[str, Any]:
        return {f"model.{name}": value for name, value in self._asdict().items()}


class Recognised(NamedTuple):
    architecture: Architecture  # the nearest; the tensors are checked against it later
    tensors: Tensors  # under the names of its own layers
    size: int | None = None  # of the images that such weights are made for


class Unsupported(Exception):
    """Sound weights, of a model that we cannot compute. The message names what it is."""


class Node(NamedTuple):
    """An ONNX operation."""

    operation: str
    inputs: Sequence[str]
    output: str
    attributes: Mapping[str, Any]


class Graph(list[Node]):
    def add(self, operation: str, *inputs: str, **attributes: Any) -> str:
        """Gives the name of its result."""
        self.append(Node(operation, inputs, f"{operation}{len(self)}", attributes))
        return self[-1].output


class Head(NamedTuple):
    """A classifier: `softmax(((features - mean) * gain) @ kernel + bias)`."""

    classes: Sequence[str]
    mean: np.ndarray
    gain: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray


class Export(NamedTuple):
    """A backbone, as another program wants it."""

    tensors: Tensors  # under that program's names
    lines: Sequence[str] = ()  # that build the network there: as `model`, or in its config
    nodes: Sequence[Node] = ()  # for ONNX, a graph from "images" to the features, which come last
    config: ModelConfig = MappingProxyType({})  # what the tensors' shapes do not show
    any_size: bool = True  # it takes images of other sizes too
    head: Head | None = None


@dataclass(frozen=True)
class Family:
    """A new family is a module with one of these, and its entry in `families.py`.

    Attributes:
        backbones: for each value of `model.backbone`, what builds it from `Backbone`'s fields.
        recognise: reads pretrained tensors in any layout that it knows, or gives None for those of
            another family. It raises `Unsupported` for a variant that computes something else.
        config_names: matches the names that transformers' and timm's configs give such models.
        check: raises `UserError` for a backbone whose sizes cannot work.
        exports: for each format of `mvmoco export`, a function of the backbone, its tensors and
            the size of its images.
    """

    backbones: dict[str, Callable[..., Backbone]]
    recognise: Callable[[Tensors, ModelConfig], Recognised | None] = lambda tensors, config: None
    config_names: str = ""
    check: Callable[[Any], None] = lambda backbone: None
    exports: Mapping[str, Callable[[Any, Tensors, int], Export]] = field(default_factory=dict)


def require(config: ModelConfig, **supported: Any) -> None:
    """Refuses a config that gives any of these entries another value."""
    for name, value in supported.items():
        if config.get(name, value) != value:
            raise Unsupported(f"a model with {name}={config[name]!r}")
