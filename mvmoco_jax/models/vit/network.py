"""Vision transformers. They compute timm's function, and name their layers like it."""

import math
from functools import partial
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from mvmoco_jax.errors import UserError
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.heads import uniform
from mvmoco_jax.models.layers.transformer import Block
from mvmoco_jax.models.vit.positions import resampled, sines

PATCH_SIZES = {"cifar": 4, "imagenet": 16}
HEAD_FEATURES = 64  # in the standard networks, other than MoCo v3's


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

    features_per_width: int = 1
    depth: int = 12
    heads: int = 0  # 0 for one to every 64 features
    hidden: int = 0  # of a block's MLP; 0 for four times the features
    patch: int = 0  # 0 follows the stem
    positions: int = 14  # learned ones along a side; 0 for MoCo v3's sines and cosines
    antialias: bool = False  # when learned ones are resized
    span: int = 0  # the tokens along a side that sines and cosines count; 0 for a whole view's
    registers: int = 0
    layer_scale: bool = False
    epsilon: float = 1e-6

    unseen_options: ClassVar[tuple[str, ...]] = ("heads", "epsilon", "antialias", "span")

    @property
    def features(self) -> int:
        return self.features_per_width * self.width

    @property
    def has_cpu_bfloat16(self) -> bool:
        return self.features >= 4 * HEAD_FEATURES

    @property
    def head_count(self) -> int:
        return self.heads or max(self.features // HEAD_FEATURES, 1)

    @property
    def hidden_features(self) -> int:
        return self.hidden or 4 * self.features

    @property
    def patch_size(self) -> int:
        return self.patch or PATCH_SIZES[self.stem]

    @property
    def block_count(self) -> int:
        return self.depth

    @property
    def frozen(self) -> tuple[str, ...]:
        if not self.frozen_blocks:  # MoCo v3 found that training it makes the loss spike
            return ("patch_embed",)
        tokens = ["cls_token"] + ["pos_embed"] * bool(self.positions)
        tokens += ["reg_token"] * bool(self.registers)
        return ("patch_embed", *tokens, *(f"blocks_{i}" for i in range(self.frozen_blocks)))

    @property
    def last_offset(self) -> tuple[str, ...]:
        return ("norm", "bias")

    def setup(self) -> None:
        def tokens(name: str, count: int, deviation: float) -> Any:
            return self.param(name, nn.initializers.normal(deviation), (1, count, self.features))

        self.patch_embed = PatchEmbedding(self.features, self.patch_size)
        self.cls_token = tokens("cls_token", 1, 1e-6)
        if self.registers:
            self.reg_token = tokens("reg_token", self.registers, 1e-6)
        if self.positions:
            self.pos_embed = tokens("pos_embed", 1 + self.positions**2, 0.02)
        make_block = nn.remat(Block) if self.remat else Block
        alike = self.head_count, self.hidden_features, self.layer_scale, self.epsilon
        # Only the class token is read from the last block.
        self.blocks = [
            make_block(*alike, first_only=i == self.depth - 1, dtype=self.dtype)
            for i in range(self.depth)
        ]
        self.norm = nn.LayerNorm(self.epsilon)

    def token_map(self, images: jax.Array) -> jax.Array:
        tokens = self.patch_embed(images.astype(self.dtype)).astype(jnp.float32)
        table = self.pos_embed if self.positions else None
        placed: jax.Array = tokens + self.position_grid(table, *tokens.shape[1:3])
        return placed

    @nn.nowrap
    def for_any_size(self) -> Self:
        fixed = self.positions or self.span
        return self if fixed else self.clone(span=self.image_size // self.patch_size)

    @nn.nowrap
    def position_grid(self, table: Any, rows: int, columns: int) -> Any:
        """`[rows, columns, features]`, from the learned table if there is one."""
        if table is None:
            return sines(rows, columns, self.for_any_size().span, self.features)
        grid = table[0, 1:].reshape(self.positions, self.positions, -1)
        return resampled(grid, rows, columns, self.antialias)

    def frozen_part(self, embedded: jax.Array) -> jax.Array:
        first = [self.cls_token + self.pos_embed[:, :1] if self.positions else self.cls_token]
        first += [self.reg_token] if self.registers else []
        tokens = embedded.reshape(len(embedded), -1, self.features)
        x = jnp.concatenate([*(jnp.repeat(x, len(tokens), axis=0) for x in first), tokens], axis=1)
        for block in self.blocks[: self.frozen_blocks]:
            x = block(x)
        return x[:, None]

    def trained_part(self, activations: jax.Array, train: bool) -> jax.Array:
        x = activations[:, 0].astype(jnp.float32)
        for block in self.blocks[self.frozen_blocks :]:
            x = block(x)
        features: jax.Array = self.norm(x[:, 0])
        return features


VITS = {
    "vit_small": partial(ViT, features_per_width=6, heads=12, positions=0),
    "vit_base": partial(ViT, features_per_width=12, heads=12, positions=0),
    "vit": partial(ViT),
    "dinov2": partial(ViT, patch=14, positions=37, layer_scale=True),
}


def check(vit: ViT) -> None:
    if not vit.depth or not vit.features:
        raise UserError("model.options leaves the ViT without blocks or features.")
    if vit.features % vit.head_count or (vit.features % 4 and not vit.positions):
        raise UserError(
            f"model.width {vit.width} gives the ViT {vit.features} features, which its "
            f"{vit.head_count} heads cannot share. Make it "
            + ("even." if vit.features_per_width > 1 else "a multiple of them.")
        )
