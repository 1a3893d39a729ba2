"""How release 0.2.0 found splits and classes. Its runs keep these rules for their own images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mvmoco_jax.data.listing import composed
from mvmoco_jax.data.names import TEST, TRAIN
from mvmoco_jax.data.sources.imagenet import validation_classes
from mvmoco_jax.data.sources.layout import UNUSED, Layout

_TRAIN = ("train", "training", "ilsvrc2012_img_train")
_TEST = ("val", "valid", "validation", "ilsvrc2012_img_val", "test", "testing")  # the first wins


def understand(root: Path, names: Sequence[str], labels: str) -> Layout:
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.split("/")[0].lower() if "/" in name else "", []).append(name)
    own = next((folders[name] for name in _TRAIN if name in folders), None)
    candidates, test = [folders[name] for name in _TEST if name in folders], dict[str, str]()
    if not own or not (candidates or folders.keys() <= {"", *_TRAIN}):
        nested = labels == "auto" and any(name.count("/") > 1 for name in names)
        train = _classes(names, 0, "none" if nested else labels)
    else:
        train = _classes(own, 1, labels)
        for candidate in candidates if any(train.values()) else ():
            classes = validation_classes(root, candidate) or _classes(candidate, 1, "auto", 1)
            if set(classes.values()) & set(train.values()):
                test = classes
                break
    splits = [TRAIN if name in train else TEST if name in test else UNUSED for name in names]
    return Layout(splits, [train.get(name) or test.get(name, "") for name in names], [])


def to_classes(splits: list[np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """Of arrays, in which every value is a class."""
    classes = np.unique(np.concatenate(splits))
    return list(map(str, classes)), [np.searchsorted(classes, x).astype(np.int32) for x in splits]


def _classes(names: Sequence[str], depth: int, labels: str, fewest: int = 2) -> dict[str, str]:
    parts = (name.split("/") for name in names)
    found = {"/".join(p): composed(p[depth]) for p in parts if len(p) > depth + 1}
    several = len(set(found.values())) >= fewest
    if labels == "folders" or (labels == "auto" and several and len(found) >= 0.99 * len(names)):
        return found
    return dict.fromkeys(names, "")
