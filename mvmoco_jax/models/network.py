"""The online network. A target is the same module with the predictor's weights left out."""

import flax.linen as nn
import jax

from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.heads import Head


class Network(nn.Module):
    backbone: Backbone
    projector: Head
    predictor: Head

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.predict(self.encode(images))

    def encode(self, images: jax.Array, train: bool = True) -> jax.Array:
        """Images to pooled features."""
        features: jax.Array = self.backbone(images, train)
        return features

    def project(self, images: jax.Array) -> jax.Array:
        """Images to keys, before normalisation."""
        return self.projector(self.encode(images), train=True)

    def predict(self, features: jax.Array) -> jax.Array:
        """Pooled features to queries, before normalisation."""
        return self.predictor(self.projector(features, train=True), train=True)


def cancelled_offsets(network: Network) -> set[tuple[str, ...]]:
    """The paths of the weights that a head's batch norm subtracts again. They get no gradient."""
    last = network.backbone.last_offset
    cancelled, added = set(), [("backbone", *last)] if last else []
    for head in ("projector", "predictor"):
        for i, (_, words) in enumerate(getattr(network, head).layers):
            if "bias" in words:
                added.append((head, f"fc{i}", "bias"))
            if "bn" in words or "bn_plain" in words:
                cancelled.update(added)
                added = [(head, f"bn{i}", "bias")] if "bn" in words else []
            if "relu" in words:
                added = []
    return cancelled
