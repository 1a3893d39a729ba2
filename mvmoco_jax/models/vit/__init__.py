"""Vision transformers: MoCo v3's, those with learned positions, and DINOv2."""

from mvmoco_jax.models.family import Family
from mvmoco_jax.models.vit.exports import to_onnx, to_timm, to_transformers
from mvmoco_jax.models.vit.names import CONFIG_NAMES, recognise
from mvmoco_jax.models.vit.network import VITS, check

FAMILY = Family(
    {**VITS},
    recognise,
    CONFIG_NAMES,
    check,
    exports={"timm": to_timm, "transformers": to_transformers, "onnx": to_onnx},
)
