"""A backbone whose result can be worked out by hand."""

import flax.linen as nn

from mvmoco_jax.models.backbone import Backbone


class MeanPixel(Backbone):
    features = 3

    @nn.compact
    def encode(self, embedded, train):
        return self.param("gain", nn.initializers.ones, 3) * embedded.mean(axis=(1, 2))
