"""Whether training helped: each gain's interval, and the verdict that follows from them."""

from collections.abc import Mapping, Sequence

import numpy as np

BETTER, WORSE, TOO_CLOSE = "better", "worse", "too close to tell"
DECIDING = ("knn_top1", "linear_top1")
_Z = 1.96  # for 95%


def paired_interval(trained: np.ndarray, start: np.ndarray) -> list[float]:
    """Of the mean gain in percent, from each test image's two scores between 0 and 1.

    One image gained and one lost are added (Bonett and Price, 2012), or a handful that all go the
    same way would look certain.
    """
    gains = np.append(np.float64(trained) - start, [1, -1])
    margin = _Z * gains.std() / np.sqrt(len(gains))
    return [round(100 * float(np.clip(gains.mean() + x, -1, 1)), 2) for x in (-margin, margin)]


def clear_changes(intervals: Mapping[str, Sequence[float]]) -> tuple[list[str], list[str]]:
    """The deciding scores that surely rose, and those that surely fell."""
    return (
        [key for key in DECIDING if intervals[key][0] > 0],
        [key for key in DECIDING if intervals[key][1] < 0],
    )


def judge(intervals: Mapping[str, Sequence[float]]) -> str:
    rose, fell = clear_changes(intervals)
    return TOO_CLOSE if bool(rose) == bool(fell) else BETTER if rose else WORSE
