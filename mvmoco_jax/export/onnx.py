"""An ONNX graph from normalised images `[batch, 3, height, width]` to embeddings."""

import json
from itertools import count
from typing import Any

from ml_collections import ConfigDict

from mvmoco_jax.export.torchvision import rounded
from mvmoco_jax.models.batch_norm import EPSILON
from mvmoco_jax.models.resnet import RESNETS
from mvmoco_jax.models.weights import Weights

_OPSET, _IR_VERSION = 13, 7  # old enough for any runtime in use


def export(weights: Weights, config: ConfigDict, path: str) -> tuple[bytes, str]:
    from onnx import TensorProto, helper, numpy_helper  # slow to import

    shape, tensors = RESNETS[config.model.backbone](width=config.model.width), weights.tensors
    nodes, numbers = [], count()

    def node(operation: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{operation}{next(numbers)}"
        nodes.append(helper.make_node(operation, inputs, [output], **attributes))
        return output

    def conv_and_norm(x: str, conv: str, norm: str, stride: int) -> str:
        size = tensors[f"{conv}.weight"].shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = node("Conv", x, f"{conv}.weight", output="", **window)
        parts = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", x, *parts, epsilon=EPSILON)

    def block(x: str, name: str, stride: int) -> str:
        y = x
        for i, step in enumerate((1, stride, 1) if shape.bottleneck else (stride, 1), start=1):
            y = conv_and_norm(
                node("Relu", y) if i > 1 else y, f"{name}.conv{i}", f"{name}.bn{i}", step
            )
        if f"{name}.downsample.0.weight" in tensors:
            x = conv_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return node("Relu", node("Add", x, y))

    pooled = config.model.stem == "imagenet"
    x = node("Relu", conv_and_norm("images", "conv1", "bn1", 2 if pooled else 1))
    if pooled:
        x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(shape.blocks):
        for i in range(blocks):
            x = block(x, f"layer{stage + 1}.{i}", 2 if stage > 0 and i == 0 else 1)
    node("Flatten", node("GlobalAveragePool", x), output="embeddings")

    graph = helper.make_graph(
        nodes,
        config.model.backbone,
        [
            helper.make_tensor_value_info(
                "images", TensorProto.FLOAT, ["batch", 3, "height", "width"]
            )
        ],
        [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, ["batch", shape.features])],
        [numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()],
    )
    opsets, size = [helper.make_opsetid("", _OPSET)], config.data.image_size
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    helper.set_model_props(
        model, {"mean": json.dumps(weights.mean), "std": json.dumps(weights.std)}
    )
    lines = [
        "import numpy, onnxruntime",
        f"session = onnxruntime.InferenceSession({path!r})",
        f"def encode(images):  # uint8 RGB [batch, {size}, {size}, 3]",
        f"    x = (images / 255 - {rounded(weights.mean)}) / {rounded(weights.std)}",
        "    return session.run(None, {'images': numpy.float32(x.transpose(0, 3, 1, 2))})[0]",
    ]
    return model.SerializeToString(), "\n".join(lines)
