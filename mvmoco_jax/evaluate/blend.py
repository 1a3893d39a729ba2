"""Chooses, without labels, how much of training's change an adapted encoder keeps.

On images that a pretrained model already knows well, telling each from all others breaks up the
groups that it had found. That shows in the neighbours, which then have less in common.
"""

from collections.abc import Mapping

import numpy as np

from mvmoco_jax.evaluate.knn import nearest_others

BLENDS = (0.0, 0.2, 0.5, 1.0)
MOST_IMAGES = 4000  # that it is chosen on
_NEIGHBOURS = 5
_CLEAR_GAIN = 1.1  # a smaller one also comes with a loss of accuracy
_ENOUGH_IMAGES, _NARROW = 2000, 0.3


def choose_blend(features: Mapping[float, np.ndarray]) -> float:
    """Given the training images' features under each of `BLENDS`."""
    start = features[0.0]
    # In a small set of all kinds, an image's neighbours are not its like, and so prove nothing.
    if len(start) < _ENOUGH_IMAGES and mean_similarity(start) < _NARROW:
        return 0.0
    scores = {blend: clustering(features[blend]) for blend in BLENDS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= _CLEAR_GAIN * scores[0.0] else 0.0


def clustering(features: np.ndarray) -> float:
    """The share of an image's neighbours' neighbours that are its own neighbours too."""
    near = nearest_others(features, min(_NEIGHBOURS, len(features) - 1))
    return float(np.mean((near[near][..., None] == near[:, None, None]).any(axis=-1)))


def mean_similarity(features: np.ndarray) -> float:
    """The cosine between two images. It is high where they all look alike to the model."""
    units = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    return float(np.sum(units.mean(axis=0) ** 2))
