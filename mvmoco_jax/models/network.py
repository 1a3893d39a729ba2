"""The online network. A target is the same module with only backbone and projector."""

import flax.linen as nn
import jax

from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.heads import Head

Path = tuple[str, ...]


class Network(nn.Module):
    backbone: Backbone
    projector: Head
    predictor: Head
    teacher_head: Head | None = None  # from the features to the queries that meet a teacher's keys

    def __call__(self, images: jax.Array) -> dict[str, jax.Array]:
        return self.queries(self.encode(images))

    def encode(self, images: jax.Array, train: bool = True) -> jax.Array:
        """Images to pooled features."""
        features: jax.Array = self.backbone(images, train)
        return features

    def project(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Images to keys, before normalisation, and to the features that those come from."""
        features = self.encode(images)
        return self.projector(features, train=True), features

    def predict(self, features: jax.Array) -> jax.Array:
        """Pooled features to queries, before normalisation."""
        return self.predictor(self.projector(features, train=True), train=True)

    def queries(self, features: jax.Array) -> dict[str, jax.Array]:
        """Those of each head that a target may name."""
        taught = {"teacher_head": self.teacher_head(features, True)} if self.teacher_head else {}
        return {"predictor": self.predict(features), **taught}


def cancelled_offsets(network: Network) -> set[Path]:
    """The paths of the weights that a head's batch norm subtracts again. They get no gradient."""
    last = network.backbone.last_offset
    of_backbone = {("backbone", *last)} if last else set()
    chains = [("projector", "predictor")] + [("teacher_head",)] * bool(network.teacher_head)
    found = [
        _cancelled_along(network, heads, of_backbone)
        for heads in chains
        if any(getattr(network, head).layers for head in heads)
    ]
    # The backbone's own still learns unless every chain cancels it.
    kept = {path for cancelled in found for path in of_backbone - cancelled}
    return {path for cancelled in found for path in cancelled} - kept


def _cancelled_along(network: Network, heads: tuple[str, ...], first: set[Path]) -> set[Path]:
    cancelled, added = set(), [*first]
    for head in heads:
        for i, (_, words) in enumerate(getattr(network, head).layers):
            if "bias" in words:
                added.append((head, f"fc{i}", "bias"))
            if "bn" in words or "bn_plain" in words:
                cancelled.update(added)
                added = [(head, f"bn{i}", "bias")] if "bn" in words else []
            if "relu" in words:
                added = []
    return cancelled
