"""Labels in an array: numbers, names, or one-hot rows."""

import numpy as np

from mvmoco_jax.data.dataset import UNLABELLED


def why_no_classes(labels: np.ndarray) -> str:
    """For labels `[images, ...]` that are sound, but give no image one class."""
    if labels.ndim > 2 or (labels.ndim == 2 and not _is_one_hot(labels)):
        return f"has labels of shape {list(labels.shape[1:])}, and not one class"
    if labels.dtype.kind == "f" and np.any(labels[np.isfinite(labels)] % 1):
        return "has a measurement for its label, and not a class"
    return ""


def to_classes(splits: list[np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """The classes' names, and each split's indices into them. -1 and NaN are no label."""
    values = np.concatenate([_from_one_hot(x) if x.ndim == 2 else x for x in splits])
    if values.dtype.kind in "SU":
        values = np.strings.decode(values, errors="replace") if values.dtype.kind == "S" else values
        missing = np.isin(values, ("", "nan", "-1"))
    else:
        values = np.where(np.isfinite(values), values, -1).astype(np.int64)
        are_signs = np.isin(values, (-1, 1)).all()
        missing = (values == -1) & ~are_signs
    classes = np.unique(values[~missing])
    indices = np.where(missing, UNLABELLED, np.searchsorted(classes, values)).astype(np.int32)
    return list(map(str, classes)), np.split(indices, np.cumsum(list(map(len, splits)))[:-1])


def from_names(names: list[str]) -> tuple[list[str], np.ndarray]:
    """The classes, and each image's index into them. The empty name is no label."""
    classes = sorted(set(names) - {""})
    index = {name: i for i, name in enumerate(classes)} | {"": UNLABELLED}
    return classes, np.array([index[name] for name in names], np.int32)


def _is_one_hot(rows: np.ndarray) -> bool:
    if rows.dtype.kind not in "buif":
        return False
    known = np.nan_to_num(rows)
    return bool(np.isin(known, (0, 1)).all() and known.sum(axis=1).max() <= 1)


def _from_one_hot(rows: np.ndarray) -> np.ndarray:
    return np.where((rows == 1).any(axis=1), (rows == 1).argmax(axis=1), -1)
