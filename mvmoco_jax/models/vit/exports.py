"""A ViT for timm, transformers and ONNX."""

import math
from typing import Any

import numpy as np

from mvmoco_jax.models.family import Export, Graph, Tensors
from mvmoco_jax.models.vit.names import QKV, TRANSFORMERS_NAMES
from mvmoco_jax.models.vit.network import ViT


def _at_size(vit: ViT, tensors: Tensors, size: int) -> dict[str, np.ndarray]:
    """With the positions that we compute at this size, since other programs resize differently."""
    side, table = size // vit.patch_size, tensors.get("pos_embed")
    grid = vit.position_grid(table, side, side).reshape(1, side**2, -1)
    first = 0 * tensors["cls_token"] if table is None else table[:, :1]
    return {**tensors, "pos_embed": np.concatenate([first, grid], axis=1)}


def to_timm(vit: ViT, tensors: Tensors, size: int) -> Export:
    tensors, channels = _at_size(vit, tensors, size), tensors["patch_embed.proj.weight"].shape[1]
    unusual = []
    if vit.hidden:  # timm rounds the product down
        unusual += [f"mlp_ratio={(vit.hidden + 0.5) / vit.features}"]
    if vit.layer_scale:
        unusual += ["init_values=1.0"]
    if vit.epsilon != 1e-6:
        unusual += [f"norm_layer=lambda n, **_: torch.nn.LayerNorm(n, eps={vit.epsilon})"]
    if vit.registers:
        unusual += [f"reg_tokens={vit.registers}, no_embed_class=True"]
        first, tensors["pos_embed"] = np.split(tensors["pos_embed"], [1], axis=1)
        tensors["cls_token"] = tensors["cls_token"] + first
    lines = [
        "model = timm.models.VisionTransformer(",
        f"    img_size={size}, patch_size={vit.patch_size}, in_chans={channels}, num_classes=0,",
        f"    embed_dim={vit.features}, depth={vit.depth}, num_heads={vit.head_count},",
        *(f"    {argument}," for argument in unusual),
        ")",
    ]
    options = {"heads": vit.head_count, "epsilon": vit.epsilon, "antialias": vit.antialias}
    return Export(tensors, lines, config={"options": options}, any_size=False)


def to_transformers(vit: ViT, tensors: Tensors, size: int) -> Export:
    kind = "dinov2_with_registers" if vit.registers else "dinov2" if vit.layer_scale else "vit"
    # Its DINOv2 resizes positions as ours does, and so can keep them all.
    keeps_table = kind != "vit" and vit.positions and vit.antialias == bool(vit.registers)
    ours = dict(tensors) if keeps_table else _at_size(vit, tensors, size)
    config: dict[str, Any] = {
        "model_type": kind,
        "image_size": vit.positions * vit.patch_size if keeps_table else size,
        "patch_size": vit.patch_size,
        "num_channels": tensors["patch_embed.proj.weight"].shape[1],
        "hidden_size": vit.features,
        "num_hidden_layers": vit.depth,
        "num_attention_heads": vit.head_count,
        "layer_norm_eps": vit.epsilon,
    }
    if kind == "vit":
        config["intermediate_size"] = vit.hidden_features
        lines = ["model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False)"]
    else:
        whole, rest = divmod(vit.hidden_features, vit.features)
        config["mlp_ratio"] = (vit.hidden_features + 0.5) / vit.features if rest else whole
        config |= {"num_register_tokens": vit.registers} if vit.registers else {}
        lines = ["model = transformers.AutoModel.from_pretrained(folder)"]
        ours["embeddings.mask_token"] = np.zeros((1, vit.features), np.float32)
        for name in (f"blocks.{i}.ls{j}.gamma" for i in range(vit.depth) for j in (1, 2)):
            ours.setdefault(name, np.ones(vit.features, np.float32))
    for name in [name for name in ours if ".qkv." in name]:
        parts = zip(QKV, np.split(ours.pop(name), 3), strict=True)
        ours |= {name.replace("qkv", part): tensor for part, tensor in parts}

    def renamed(name: str) -> str:
        for own, theirs in TRANSFORMERS_NAMES[kind].items():
            name = name.replace(own, theirs)
        return name

    lines += ["def encode(batch):", "    return model(batch).last_hidden_state[:, 0]"]
    return Export({renamed(name): tensor for name, tensor in ours.items()}, lines, config=config)


def to_onnx(vit: ViT, tensors: Tensors, size: int) -> Export:
    weights, graph = _at_size(vit, tensors, size), Graph()
    add = graph.add

    def constant(value: Any, dtype: Any = np.float32) -> str:
        weights[name := f"constant{len(weights)}"] = np.asarray(value, dtype)
        return name

    def reshape(x: str, *shape: int) -> str:  # a zero keeps that axis
        return add("Reshape", x, constant(shape, np.int64))

    def dense(x: str, name: str, rows: slice = slice(None)) -> str:
        kernel, bias = (tensors[f"{name}.{part}"][rows] for part in ("weight", "bias"))
        return add("Add", add("MatMul", x, constant(kernel.T)), constant(bias))

    def norm(x: str, name: str) -> str:
        x = add("Sub", x, add("ReduceMean", x, axes=[-1]))
        variance = add("ReduceMean", add("Mul", x, x), axes=[-1])
        x = add("Div", x, add("Sqrt", add("Add", variance, constant(vit.epsilon))))
        return add("Add", add("Mul", x, f"{name}.weight"), f"{name}.bias")

    def attention(x: str, name: str) -> str:
        def part(i: int, axes: list[int]) -> str:
            whole = dense(x, f"{name}.qkv", slice(i * vit.features, (i + 1) * vit.features))
            return add("Transpose", reshape(whole, 0, 0, vit.head_count, -1), perm=axes)

        query = add("Mul", part(0, [0, 2, 1, 3]), constant((vit.features / vit.head_count) ** -0.5))
        shares = add("Softmax", add("MatMul", query, part(1, [0, 2, 3, 1])), axis=-1)
        mixed = add("Transpose", add("MatMul", shares, part(2, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return dense(reshape(mixed, 0, 0, -1), f"{name}.proj")

    def mlp(x: str, name: str) -> str:
        x = dense(x, f"{name}.fc1")
        gate = add("Add", add("Erf", add("Div", x, constant(math.sqrt(2)))), constant(1))
        return dense(add("Mul", add("Mul", x, gate), constant(0.5)), f"{name}.fc2")

    patches = ("patch_embed.proj.weight", "patch_embed.proj.bias")
    x = add("Conv", "images", *patches, strides=[vit.patch_size] * 2)
    x = add("Transpose", reshape(x, 0, 0, -1), perm=[0, 2, 1])
    # The first tokens are the same for every image, so they are added to padding.
    first, grid = np.split(weights["pos_embed"], [1], axis=1)
    registers = [tensors["reg_token"]] if vit.registers else []
    x = add("Pad", x, constant([0, 1 + vit.registers, 0, 0, 0, 0], np.int64))
    x = add("Add", x, constant(np.concatenate([tensors["cls_token"] + first, *registers, grid], 1)))
    for block in (f"blocks.{i}" for i in range(vit.depth)):
        for i, (branch, name) in enumerate([(attention, "attn"), (mlp, "mlp")], start=1):
            y = branch(norm(x, f"{block}.norm{i}"), f"{block}.{name}")
            x = add("Add", x, add("Mul", y, f"{block}.ls{i}.gamma") if vit.layer_scale else y)
    norm(add("Gather", x, constant(0, np.int64), axis=1), "norm")
    used = {name for node in graph for name in node.inputs}
    return Export({n: weights[n] for n in weights if n in used}, nodes=graph, any_size=False)
