"""Measures that need no labels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mvmoco_jax.config.build import build_network
from mvmoco_jax.data.dataset import Split
from mvmoco_jax.inference.encoder import fitted
from mvmoco_jax.method.objectives import normalise, spread
from mvmoco_jax.models.backbone import Variables
from mvmoco_jax.models.network import Network
from mvmoco_jax.training.trainer import Trainer

# An untrained network spreads its outputs by 0.2 or more, a collapsed one by about 0.01.
MIN_SPREAD = 0.05
MIN_RANK = 2.0
_SAMPLE = 128


def effective_rank(features: np.ndarray) -> float:
    """How many directions the features vary in: exp of the entropy of their singular values.

    After Roy and Vetterli (2007), on centred features. It is 0 if they are all the same.
    """
    centred = features - features.mean(axis=0, dtype=np.float64)
    values = np.sqrt(np.linalg.eigvalsh(centred.T @ centred).clip(min=0))
    # Below this lies float32's rounding, which would look like variety in every direction.
    values = values[values > 1e-6 * np.linalg.norm(features.astype(np.float64))]
    if not values.size:
        return 0.0
    shares = values / values.sum()
    return float(np.exp(-np.sum(shares * np.log(shares))))


def output_spread(trainer: Trainer, variables: Variables, split: Split) -> float:
    """How far apart the projector or the predictor, whichever does worse, puts a sample of images.

    The features' rank can stay high while the heads map every image to one point.
    """
    network = build_network(trainer.settings, "float32")
    network = network.clone(backbone=network.backbone.clone(groups=1))

    def smaller_spread(network: Network, sample: jax.Array) -> jax.Array:
        features = network.encode(trainer.inputs.normalise(sample / 255))
        outputs = network.projector(features, train=True), network.predict(features)
        return jnp.minimum(*(spread(normalise(output)) for output in outputs))

    def measure(variables: Any, sample: jax.Array) -> Any:
        return network.apply(variables, sample, method=smaller_spread)

    sample = np.stack(list(fitted(split.sample(_SAMPLE).images, trainer.inputs)))
    return float(trainer.devices.jit(measure)(variables, sample))


def has_collapsed(spread: float, rank: float, untrained_rank: float) -> bool:
    """Whether all images meet in one point, or training has flattened the features to a line."""
    return spread < MIN_SPREAD or rank < min(MIN_RANK, untrained_rank / 2)
