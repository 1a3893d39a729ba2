"""ResNets, as torchvision computes them."""

from mvmoco_jax.models.family import Family
from mvmoco_jax.models.resnet import exports
from mvmoco_jax.models.resnet.names import recognise
from mvmoco_jax.models.resnet.network import RESNETS, check

FAMILY = Family(
    {**RESNETS},
    recognise,
    r"resnet\d*",
    check,
    exports={
        "torchvision": exports.to_torchvision,
        "timm": exports.to_timm,
        "transformers": exports.to_transformers,
        "detectron2": exports.to_detectron2,
        "onnx": exports.to_onnx,
    },
)
