"""MoCo v3's vision transformers. They compute timm's function, and name their layers like it."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mvmoco_jax.errors import UserError
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.family import Architecture, Export, Family, Tensors
from mvmoco_jax.models.heads import uniform

HEADS = 12
PATCH_SIZES = {"cifar": 4, "imagenet": 16}


def positions(rows: int, columns: int, side: int, features: int) -> np.ndarray:
    """Sines and cosines of each token's row and column, `[rows, columns, features]`.

    A crop of another size than `side` tokens is stretched over the same range.
    """
    frequencies = 10_000.0 ** -np.linspace(0, 1, features // 4, endpoint=False)
    places = ((np.arange(count) + 0.5) * side / count - 0.5 for count in (rows, columns))
    angles = (place[..., None] * frequencies for place in np.meshgrid(*places, indexing="ij"))
    waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    return np.concatenate(waves, axis=-1, dtype=np.float32)


def position_table(side: int, features: int) -> np.ndarray:
    """The same as timm stores it: `[1, 1 + side², features]`, with zeros for the class token."""
    table = positions(side, side, side, features).reshape(1, -1, features)
    return np.pad(table, [(0, 0), (1, 0), (0, 0)])


def _dense(x: jax.Array, outputs: int, name: str, parts: int = 1) -> jax.Array:
    """Xavier's start, for each of the `parts` that the layer joins."""
    start = uniform(math.sqrt(6 / (x.shape[-1] + outputs)))
    return nn.Dense(parts * outputs, dtype=x.dtype, kernel_init=start, name=name)(x)


class Attention(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        parts = _dense(x, x.shape[-1], "qkv", parts=3).reshape(*x.shape[:2], 3, HEADS, -1)
        mixed = jax.nn.dot_product_attention(*jnp.unstack(parts, axis=2))
        return _dense(mixed.reshape(x.shape), x.shape[-1], "proj")


class Mlp(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.gelu(_dense(x, 4 * x.shape[-1], "fc1"), approximate=False)
        return _dense(hidden, x.shape[-1], "fc2")


class Block(nn.Module):
    compute: jax.typing.DTypeLike  # the sum of the blocks stays in float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        norm = partial(nn.LayerNorm, dtype=self.compute)
        x += Attention(name="attn")(norm(name="norm1")(x))
        return x + Mlp(name="mlp")(norm(name="norm2")(x))


class PatchEmbedding(nn.Module):
    features: int
    patch_size: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        window, inputs = (self.patch_size,) * 2, images.shape[-1] * self.patch_size**2
        start = uniform(math.sqrt(6 / (inputs + self.features)))
        return nn.Conv(
            self.features,
            window,
            window,
            "VALID",
            dtype=images.dtype,
            kernel_init=start,
            name="proj",
        )(images)


class ViT(Backbone):
    """Its features are the class token's. A divided view's tokens keep their positions."""

    features_per_width: int = 6
    depth: int = 12

    @property
    def features(self) -> int:
        return self.features_per_width * self.width

    @property
    def patch_size(self) -> int:
        return PATCH_SIZES[self.stem]

    @property
    def frozen(self) -> tuple[str, ...]:
        return ("patch_embed",)  # MoCo v3 found that training it makes the loss spike

    @property
    def last_offset(self) -> tuple[str, ...]:
        return ("norm", "bias")

    def setup(self) -> None:
        make_block = nn.remat(Block) if self.remat else Block
        shape = (1, 1, self.features)
        self.patch_embed = PatchEmbedding(self.features, self.patch_size)
        self.cls_token = self.param("cls_token", nn.initializers.normal(1e-6), shape)
        self.blocks = [make_block(self.dtype) for _ in range(self.depth)]
        self.norm = nn.LayerNorm()

    def embed(self, images: jax.Array) -> jax.Array:
        tokens = self.patch_embed(images.astype(self.dtype)).astype(jnp.float32)
        _, rows, columns, features = tokens.shape
        return tokens + positions(rows, columns, self.image_size // self.patch_size, features)

    def encode(self, embedded: jax.Array, train: bool) -> jax.Array:
        tokens = embedded.reshape(len(embedded), -1, self.features)
        x = jnp.concatenate([jnp.repeat(self.cls_token, len(tokens), axis=0), tokens], axis=1)
        for block in self.blocks:
            x = block(x)
        features: jax.Array = self.norm(x[:, 0])
        return features


VITS = {
    "vit_small": partial(ViT, features_per_width=6),
    "vit_base": partial(ViT, features_per_width=12),
}


def _recognise(tensors: Tensors) -> Architecture | None:
    if (tokens := tensors.get("patch_embed.proj.weight")) is None:
        return None
    # Both have twelve heads, so ViT-B is ViT-S at twice the width.
    name = "vit_base" if len(tokens) == VITS["vit_base"]().features else "vit_small"
    width = max(len(tokens) // VITS[name]().features_per_width, 1)
    stem = "cifar" if tokens.shape[-1] == PATCH_SIZES["cifar"] else "imagenet"
    return Architecture(name, width, stem)


def _own_names(tensors: Tensors) -> Tensors:
    """Leaves out the sines and cosines that we compute. Learned positions stay, and are refused."""
    if (stored := tensors.get("pos_embed")) is None:
        return tensors
    ours = position_table(math.isqrt(stored.shape[1] - 1), stored.shape[2])
    computed = ours.shape == stored.shape and np.allclose(ours, stored, atol=1e-3)
    return {name: x for name, x in tensors.items() if not (computed and name == "pos_embed")}


def _check(vit: ViT) -> None:
    if vit.features % HEADS:
        raise UserError(
            f"model.width {vit.width} gives the ViT {vit.features} features, which its "
            f"{HEADS} heads cannot share. Make it even."
        )


def _to_timm(vit: ViT, tensors: Tensors) -> Export:
    table = position_table(vit.image_size // vit.patch_size, vit.features)
    channels = tensors["patch_embed.proj.weight"].shape[1]
    lines = [
        "model = timm.models.VisionTransformer(",
        f"    img_size={vit.image_size}, patch_size={vit.patch_size}, in_chans={channels},",
        f"    embed_dim={vit.features}, depth={vit.depth}, num_heads={HEADS}, num_classes=0,",
        ")",
    ]
    return Export({**tensors, "pos_embed": table}, lines)


FAMILY = Family({**VITS}, _recognise, _own_names, _check, exports={"timm": _to_timm})
