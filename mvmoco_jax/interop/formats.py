"""The files that other tools load. A backbone's family says what goes into them.

Each function takes that, the backbone, its inputs' format and the file's path. It gives the file's
content, and the lines that load it.
"""

import json
import pickle
from collections.abc import Callable
from functools import partial

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.data.pixels import resized_side
from mvmoco_jax.interop.files import to_safetensors
from mvmoco_jax.interop.weights import Weights
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.family import Export

File = tuple[bytes, list[str]]

_OPSET, _IR_VERSION = 13, 7  # old enough for any runtime in use


def _pytorch(library: str, export: Export, _: Backbone, inputs: InputFormat, path: str) -> File:
    lines = [
        f"import safetensors.torch, torch, {library}",
        *export.lines,
        f"model.load_state_dict(safetensors.torch.load_file({path!r}))",
        "model.eval()",
        "from torchvision import transforms",
        "prepare = transforms.Compose([",
        f"    transforms.Resize({resized_side(inputs.size)}),",
        f"    transforms.CenterCrop({inputs.size}),",
        "    transforms.ToTensor(),",
        f"    transforms.Normalize({_rounded(inputs.mean)}, {_rounded(inputs.std)}),",
        "])",
    ]
    return to_safetensors(Weights(export.tensors, inputs.mean, inputs.std)), lines


def _detectron2(export: Export, _: Backbone, inputs: InputFormat, path: str) -> File:
    content = {"model": dict(export.tensors), "__author__": "mvmoco", "matching_heuristics": True}
    lines = [
        "MODEL:",
        f"  WEIGHTS: {json.dumps(path, ensure_ascii=False)}",
        f"  PIXEL_MEAN: {_rounded(inputs.mean, 255)}",
        f"  PIXEL_STD: {_rounded(inputs.std, 255)}",
        "  BACKBONE:",
        "    FREEZE_AT: 0",
        *(f"  {line}" for line in export.lines),
        "INPUT:",
        "  FORMAT: RGB",
        "TEST:",
        "  PRECISE_BN:",
        "    ENABLED: True",
        "# The papers' C4 detectors also add a norm after the res5 head.",
    ]
    return pickle.dumps(content, protocol=4), lines


def _onnx(export: Export, backbone: Backbone, inputs: InputFormat, path: str) -> File:
    from onnx import TensorProto, helper, numpy_helper  # slow to import

    images: list[str | int] = ["batch", inputs.channels, "height", "width"]
    graph = helper.make_graph(
        [helper.make_node(n.operation, n.inputs, [n.output], **n.attributes) for n in export.nodes],
        type(backbone).__name__,
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, images)],
        [
            helper.make_tensor_value_info(
                "embeddings", TensorProto.FLOAT, ["batch", backbone.features]
            )
        ],
        [numpy_helper.from_array(tensor, name) for name, tensor in export.tensors.items()],
    )
    opsets, size = [helper.make_opsetid("", _OPSET)], inputs.size
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    helper.set_model_props(model, {"mean": json.dumps(inputs.mean), "std": json.dumps(inputs.std)})
    lines = [
        "import numpy, onnxruntime",
        f"session = onnxruntime.InferenceSession({path!r})",
        f"def encode(images):  # uint8 [batch, {size}, {size}, {inputs.channels}]",
        f"    x = (images / 255 - {_rounded(inputs.mean)}) / {_rounded(inputs.std)}",
        "    return session.run(None, {'images': numpy.float32(x.transpose(0, 3, 1, 2))})[0]",
    ]
    return model.SerializeToString(), lines


def _rounded(values: tuple[float, ...], scale: float = 1) -> list[float]:
    return [float(f"{value * scale:.7g}") for value in values]


FORMATS: dict[str, Callable[[Export, Backbone, InputFormat, str], File]] = {
    "torchvision": partial(_pytorch, "torchvision"),
    "timm": partial(_pytorch, "timm"),
    "detectron2": _detectron2,
    "onnx": _onnx,
}
