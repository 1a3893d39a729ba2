"""Measures that need no labels."""

import numpy as np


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
