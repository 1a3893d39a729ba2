"""A backbone whose result can be worked out by hand, and tiny pretrained ones."""

import flax.linen as nn
import jax
import numpy as np

from mvmoco_jax.interop.files import copy_of
from mvmoco_jax.interop.weights import Weights, to_tensors
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.families import make_backbone
from mvmoco_jax.models.family import Architecture


class MeanPixel(Backbone):
    features = 3

    @nn.compact
    def trained_part(self, embedded, train):
        return self.param("gain", nn.initializers.ones, 3) * embedded.mean(axis=(1, 2))


def write_model(path, name="dinov2", width=16, options="depth=3 heads=2 patch=4 positions=5"):
    """A weights file of a tiny model that is made for 20 pixels."""
    architecture = Architecture(name, width, "cifar", options)
    shapes, random = make_backbone(architecture).abstract_variables(3), np.random.default_rng(0)
    tensors = to_tensors(
        jax.tree.map(lambda x: random.normal(0, 0.3, x.shape).astype("f4"), shapes)
    )
    tensors = {name: abs(x) + 0.5 if "var" in name else x for name, x in tensors.items()}
    path.write_bytes(copy_of(Weights(tensors, (0.5,) * 3, (0.25,) * 3, architecture, size=20)))
    return path
