"""The files that other tools load. A backbone's family says what goes into them.

Each function takes that, the backbone, its inputs' format and the path to write to. It gives the
content, which for a folder is that of each file, and the lines that load it.
"""

import io
import json
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.data.pixels import resized_side
from mvmoco_jax.interop.files import describe_inputs, to_safetensors
from mvmoco_jax.interop.model_config import CONFIG, PREPROCESSOR, WEIGHTS_FILES
from mvmoco_jax.interop.reading_lines import reading_lines, rounded
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.family import Export, Node

Output = tuple[bytes | dict[str, bytes], list[str]]

FOLDER_FORMATS = ("transformers",)
_OPSET, _IR_VERSION = 13, 7  # old enough for any runtime in use
_BILINEAR = 2


def _pytorch(library: str, export: Export, _: Backbone, inputs: InputFormat, path: str) -> Output:
    lines = [
        f"import safetensors.torch, torch, {library}",
        *export.lines,
        f"model.load_state_dict(safetensors.torch.load_file({path!r}))",
        "encode = model.eval()",
        *_torch_lines(inputs),
    ]
    return to_safetensors(export.tensors, inputs, export.config.get("options", {})), lines


def _transformers(export: Export, _: Backbone, inputs: InputFormat, path: str) -> Output:
    square = {"height": inputs.size, "width": inputs.size}
    processor: dict[str, Any] = {"image_processor_type": "ViTImageProcessor", "size": square}
    if inputs.crop == "centre":
        shorter = {"shortest_edge": resized_side(inputs.size)}
        processor = {"image_processor_type": "BitImageProcessor", "size": shorter}
        processor |= {"crop_size": square}
    processor |= {"resample": _BILINEAR, "image_mean": inputs.mean, "image_std": inputs.std}
    processor |= {"do_convert_rgb": inputs.channels == 3}
    files = {
        WEIGHTS_FILES[0]: to_safetensors(export.tensors, inputs, {}),
        PREPROCESSOR: json.dumps(processor, indent=2).encode(),
        CONFIG: json.dumps(dict(export.config), indent=2).encode(),
    }
    lines = ["import torch, transformers", f"folder = {path!r}", *export.lines]
    return files, [*lines, *_torch_lines(inputs)]


class _PortablePickler(pickle.Pickler):
    """NumPy 2's own pickles name modules that the NumPy beside most Detectron2s lacks."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def _detectron2(export: Export, _: Backbone, inputs: InputFormat, path: str) -> Output:
    content = {"model": dict(export.tensors), "__author__": "mvmoco", "matching_heuristics": True}
    lines = [
        "MODEL:",
        f"  WEIGHTS: {json.dumps(path, ensure_ascii=False)}",
        f"  PIXEL_MEAN: {rounded(inputs.mean, 255)}",
        f"  PIXEL_STD: {rounded(inputs.std, 255)}",
        "  BACKBONE:",
        "    FREEZE_AT: 0",
        *(f"  {line}" for line in export.lines),
        "INPUT:",
        "  FORMAT: RGB",
        "TEST:",
        "  PRECISE_BN:",
        "    ENABLED: True",
        "# For the papers' C4 detectors, give these lines to detection/train.py.",
    ]
    _PortablePickler(file := io.BytesIO(), 4).dump(content | {"inputs": describe_inputs(inputs)})
    return file.getvalue(), lines


def _onnx(export: Export, backbone: Backbone, inputs: InputFormat, path: str) -> Output:
    from onnx import TensorProto, helper, numpy_helper  # slow to import

    def value(name: str, *shape: str | int) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

    *nodes, last = export.nodes
    nodes.append(last._replace(output="embeddings"))
    size, channels = inputs.size, inputs.channels
    outputs, tensors = [value("embeddings", backbone.features)], dict(export.tensors)
    metadata = describe_inputs(inputs)
    if head := export.head:
        names = [f"classifier.{name}" for name in head._fields[1:]]
        tensors |= {
            name: np.asarray(x, np.float32) for name, x in zip(names, head[1:], strict=True)
        }
        nodes += [
            Node("Sub", ["embeddings", names[0]], "centred", {}),
            Node("Mul", ["centred", names[1]], "standardised", {}),
            Node("Gemm", ["standardised", *names[2:]], "logits", {}),
            Node("Softmax", ["logits"], "probabilities", {}),
        ]
        outputs.append(value("probabilities", len(head.classes)))
        metadata = metadata | {"classes": json.dumps(head.classes)}
    graph = helper.make_graph(
        [helper.make_node(n.operation, n.inputs, [n.output], **n.attributes) for n in nodes],
        type(backbone).__name__,
        [value("images", channels, *(("height", "width") if export.any_size else (size, size)))],
        outputs,
        [numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    helper.set_model_props(model, metadata)
    lines = [
        "import onnxruntime",
        f"session = onnxruntime.InferenceSession({path!r})",
        *reading_lines(inputs),
        f"def encode(images):  # uint8 [batch, {size}, {size}, {channels}]",
        f"    x = (images / 255 - {rounded(inputs.mean)}) / {rounded(inputs.std)}",
        "    return session.run(None, {'images': numpy.float32(x.transpose(0, 3, 1, 2))})[0]",
        "def embed(file):",
        "    return encode(fit(read(file))[None])[0]",
    ]
    if head:
        lines.append(
            "# session.run's second output has the probabilities of the metadata's classes."
        )
    return model.SerializeToString(), lines


def _torch_lines(inputs: InputFormat) -> list[str]:
    return [
        *reading_lines(inputs),
        "def prepare(image):",
        f"    x = (fit(image) / 255 - {rounded(inputs.mean)}) / {rounded(inputs.std)}",
        "    return torch.tensor(numpy.float32(x.transpose(2, 0, 1)))",
        "def embed(file):",
        "    return encode(prepare(read(file))[None])[0].detach().numpy()",
    ]


FORMATS: dict[str, Callable[[Export, Backbone, InputFormat, str], Output]] = {
    "torchvision": partial(_pytorch, "torchvision"),
    "timm": partial(_pytorch, "timm"),
    "transformers": _transformers,
    "detectron2": _detectron2,
    "onnx": _onnx,
}
