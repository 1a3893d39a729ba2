"""Images that do not fit in: with the set, or with their label."""

import jax
import jax.numpy as jnp
import numpy as np

from mvmoco_jax.evaluate.knn import nearest
from mvmoco_jax.evaluate.linear import (
    Blocks,
    fit_logistic,
    logits_in_blocks,
    moments,
    standardised,
)
from mvmoco_jax.terminal import progress, say

FEWEST_IMAGES = 30  # below which nothing is unusual
_NEIGHBOUR = 20  # the one whose distance counts, so that a few strays cannot cover for each other
_LEAST_DEVIATIONS, _MOST_OUTLIERS = 3.0, 0.01
_FOLDS, _PENALTY, _LEAST_MARGIN = 5, 0.1, 0.4
_LEAST_AGREEMENT = 0.65  # below it, the probe's own mistakes would be most of the findings
_SMALLEST_CLASS = 10  # a smaller one cannot be learned, so its images would all look wrong


def find_outliers(features: np.ndarray) -> list[tuple[int, float]]:
    """Rows that are far from their neighbours, and by how many robust standard deviations."""
    if len(features) < FEWEST_IMAGES:
        return []
    similarities = nearest(features, features, _NEIGHBOUR + 1)[0][:, -1]
    distances = np.sqrt(np.maximum(1 - similarities, 0))
    median, upper = np.quantile(distances, [0.5, 0.84])  # of the upper side, which copies spare
    scores = (distances - median) / max(upper - median, 1e-3)
    farthest = np.argsort(-scores)[: max(round(_MOST_OUTLIERS * len(scores)), 5)]
    return [(int(i), float(scores[i])) for i in farthest if scores[i] > _LEAST_DEVIATIONS]


def find_wrong_labels(features: np.ndarray, labels: np.ndarray) -> list[tuple[int, int, float]]:
    """Rows, the class that a probe prefers, and how much likelier it finds that than their own.

    Each row is judged by a probe that has not seen it.
    """
    sizes = np.bincount(labels)
    if np.sum(sizes >= _SMALLEST_CLASS) < 2:
        return []
    features, classes = standardised(features, *moments(features)), len(sizes)
    folds = np.empty(len(labels), int)
    by_class = np.lexsort((np.random.RandomState(0).permutation(len(labels)), labels))
    folds[by_class] = np.arange(len(labels)) % _FOLDS
    blocks, found, agreed = Blocks.of(features, labels, classes), [], 0
    with progress("Checking the labels", _FOLDS) as report:
        for fold in range(_FOLDS):
            start = jnp.zeros((features.shape[1], classes)), jnp.zeros(classes)
            model = fit_logistic(start, blocks.only(folds != fold), _PENALTY)
            waiting = np.flatnonzero(folds == fold)
            for logits in logits_in_blocks(model, features[waiting]):
                rows, waiting = np.split(waiting, [len(logits)])
                chances = np.asarray(jax.nn.softmax(logits))
                margins = chances.max(axis=1) - chances[np.arange(len(rows)), labels[rows]]
                agreed += int(np.sum(margins == 0))
                is_wrong = (margins > _LEAST_MARGIN) & (sizes[labels[rows]] >= _SMALLEST_CLASS)
                for i in np.flatnonzero(is_wrong):
                    found.append((int(rows[i]), int(chances[i].argmax()), float(margins[i])))
            report(fold + 1)
    if (share := agreed / len(labels)) < _LEAST_AGREEMENT:
        say(f"Labels are not judged, since this encoder predicts only {share:.0%} of them.")
        return []
    return found
