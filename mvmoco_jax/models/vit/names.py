"""Reads a ViT's tensors, as timm, transformers and DINOv2's authors name them."""

import math
import re
from typing import Any

import numpy as np

from mvmoco_jax.models.family import (
    Architecture,
    ModelConfig,
    Recognised,
    Tensors,
    Unsupported,
    require,
)
from mvmoco_jax.models.options import write_options
from mvmoco_jax.models.vit.network import HEAD_FEATURES, PATCH_SIZES, VITS, ViT
from mvmoco_jax.models.vit.positions import sine_table

_USUAL_SIZE = 224
CONFIG_NAMES = (
    r"vit|dinov2(_with_registers)?"
    r"|(vit|deit3?)_(tiny|small|base|large)_patch\d+(_\d+|(_reg4)?_dinov2)"
)
# What timm's `model_args` may change, since the tensors show it or it changes no feature.
_SHOWN = {"img_size", "patch_size", "embed_dim", "depth", "mlp_ratio", "init_values", "in_chans"}
_SHOWN |= {"reg_tokens", "no_embed_class", "num_classes", "dynamic_img_size", "drop_path_rate"}

QKV = ("query", "key", "value")
_ANY_MODEL = {
    "cls_token": "embeddings.cls_token",
    "reg_token": "embeddings.register_tokens",
    "pos_embed": "embeddings.position_embeddings",
    "patch_embed.proj.": "embeddings.patch_embeddings.projection.",
    "blocks.": "encoder.layer.",
    ".attn.proj.": ".attention.output.dense.",
    ".attn.": ".attention.attention.",
    "norm.": "layernorm.",
}
_DINOV2 = {".ls1.gamma": ".layer_scale1.lambda1", ".ls2.gamma": ".layer_scale2.lambda1"}
# For each of transformers' types of model, the parts of our names and what it calls them.
TRANSFORMERS_NAMES = {
    "vit": {
        **_ANY_MODEL,
        ".norm1.": ".layernorm_before.",
        ".norm2.": ".layernorm_after.",
        ".mlp.fc1.": ".intermediate.dense.",
        ".mlp.fc2.": ".output.dense.",
    },
    "dinov2": _ANY_MODEL | _DINOV2,
    "dinov2_with_registers": _ANY_MODEL | _DINOV2,
}


def recognise(tensors: Tensors, config: ModelConfig) -> Recognised | None:
    if any(re.fullmatch(r"((vit|dinov2\w*)\.)?embeddings\.cls_token", name) for name in tensors):
        tensors, unseen = _from_transformers(tensors, config)
    elif "patch_embed.proj.weight" in tensors and "cls_token" in tensors:
        tensors, unseen = _from_timm(tensors, config)
    else:
        return None
    ours = config.get("options", {})
    unseen |= {name: ours[name] for name in ViT.unseen_options if name in ours}
    features, _, _, patch = tensors["patch_embed.proj.weight"].shape
    stem = "cifar" if patch == PATCH_SIZES["cifar"] else "imagenet"
    table = tensors.get("pos_embed")
    side = 0 if table is None else math.isqrt(table.shape[1] - 1)
    blocks = {match[0] for name in tensors if (match := re.match(r"blocks\.\d+", name))}
    hidden = len(tensors.get("blocks.0.mlp.fc1.bias", ()))
    options = unseen | {
        "depth": len(blocks),
        "hidden": 0 if hidden == 4 * features else hidden,
        "patch": patch,
        "positions": side,
        "registers": tensors["reg_token"].shape[1] if "reg_token" in tensors else 0,
        "layer_scale": "blocks.0.ls1.gamma" in tensors,
    }
    name, width = "dinov2" if options["layer_scale"] else "vit", features
    if table is None or _is_sine_table(table, side):
        # MoCo v3's. Both have twelve heads, so ViT-B is ViT-S at twice the width.
        name = "vit_base" if features == VITS["vit_base"]().features else "vit_small"
        width = max(features // VITS[name]().features_per_width, 1)
        options |= {"positions": 0, "antialias": False, "heads": options["heads"] or 12}
        options["span"] = side or options.get("span", 0)
        tensors = {name: x for name, x in tensors.items() if name != "pos_embed"}
    elif not options["heads"] and not ours and features % HEAD_FEATURES:
        raise Unsupported(f"a ViT of {features} features, and no config.json gives its heads")
    standard = VITS[name](width=width, stem=stem)
    if options["heads"] == standard.head_count:
        del options["heads"]
    if patch == standard.patch_size:
        del options["patch"]
    # DINOv2's table is for 518 pixels, but it saw mostly 224, and its authors score it there.
    size = _USUAL_SIZE if name == "dinov2" and side == 37 else side * patch
    architecture = Architecture(name, width, stem, write_options(options, standard))
    return Recognised(architecture, tensors, size or None)


def _is_sine_table(table: np.ndarray, side: int) -> bool:
    ours = None if table.shape[2] % 12 else sine_table(side, table.shape[2])
    return ours is not None and ours.shape == table.shape and np.allclose(ours, table, atol=1e-3)


def _from_transformers(tensors: Tensors, config: ModelConfig) -> tuple[Tensors, dict[str, Any]]:
    """The tensors under our names, and the options that they do not show."""
    if (kind := config.get("model_type")) not in TRANSFORMERS_NAMES:
        raise Unsupported("a ViT of transformers that is no model.safetensors with a config.json")
    require(config, hidden_act="gelu", use_swiglu_ffn=False)
    ours = {}
    for name, tensor in tensors.items():
        name = name.removeprefix(f"{kind}.")
        for own, theirs in TRANSFORMERS_NAMES[kind].items():
            name = name.replace(theirs, own)
        if not name.startswith(("pooler.", "embeddings.mask_token")):
            ours[name] = tensor
    for name in [name for name in ours if ".query." in name]:
        parts = [name.replace("query", part) for part in QKV]
        if all(part in ours for part in parts):
            ours[name.replace("query", "qkv")] = np.concatenate([ours.pop(part) for part in parts])
    return ours, {
        "heads": config.get("num_attention_heads", 12),
        "epsilon": config.get("layer_norm_eps", 1e-12 if kind == "vit" else 1e-6),
        "antialias": kind == "dinov2_with_registers",
    }


def _from_timm(tensors: Tensors, config: ModelConfig) -> tuple[Tensors, dict[str, Any]]:
    """Likewise. Only the class token keeps a position, which it has in every layout of ours."""
    arguments = dict(config.get("model_args", {}))
    heads = arguments.pop("num_heads", 0)
    require({**config, **arguments}, global_pool="token")
    require(arguments, **dict.fromkeys(arguments.keys() - _SHOWN - {"global_pool"}))
    renamed = {"register_tokens": "reg_token"}
    ours = {renamed.get(name, name): x for name, x in tensors.items() if name != "mask_token"}
    if (table := ours.get("pos_embed")) is not None:
        registers = ours["reg_token"].shape[1] if "reg_token" in ours else 0
        if _is_square(table.shape[1]):
            ours["pos_embed"] = np.pad(table, [(0, 0), (1, 0), (0, 0)])
        elif registers and _is_square(table.shape[1] - 1 - registers):
            ours["reg_token"] = ours["reg_token"] + table[:, 1 : 1 + registers]
            ours["pos_embed"] = np.delete(table, slice(1, 1 + registers), axis=1)
    return ours, {"heads": heads, "epsilon": 1e-6, "antialias": True}


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count
