"""What a folder's structure says: which images are for testing, and of which class each is."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mvmoco_jax.data.sources.imagenet import validation_classes
from mvmoco_jax.data.sources.listing import composed
from mvmoco_jax.errors import UserError

_TRAIN = ("train", "training", "ilsvrc2012_img_train")
_TEST = ("val", "valid", "validation", "ilsvrc2012_img_val", "test", "testing")  # the first wins


class Layout(NamedTuple):
    train: dict[str, str]  # each image's class, or "" without labels
    test: dict[str, str]
    notes: list[str]


def understand(root: Path, names: Sequence[str], labels: str) -> Layout:
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.split("/")[0].lower() if "/" in name else "", []).append(name)
    train = next((folders[name] for name in _TRAIN if name in folders), None)
    tests = [folders[name] for name in _TEST if name in folders]
    # Beside car/ and bus/, train/ is a class.
    if not train or not (tests or folders.keys() <= {"", *_TRAIN}):
        nested = labels == "auto" and any(name.count("/") > 1 for name in names)
        layout = Layout(_classes(names, 0, "none" if nested else labels), {}, [])
    else:
        layout = Layout(_classes(train, 1, labels), {}, [])
        for test in tests if _labelled(layout.train) else ():
            classes = validation_classes(root, test) or _classes(test, 1, "auto", fewest=1)
            if set(classes.values()) & set(layout.train.values()):
                layout = layout._replace(test=classes)
                break
    if not _labelled(layout.train) and labels != "none" and len(folders) > 1:
        layout.notes.append(
            "Class folders must hold every image. If yours have subfolders, or images lie beside "
            "them, set data.labels=folders."
        )
    if unused := len(names) - len(layout.train) - len(layout.test):
        layout.notes.append(f"Not used: {unused:,} images outside the training and test classes.")
    return layout


def _labelled(classes: dict[str, str]) -> bool:
    return any(classes.values())


def _classes(names: Sequence[str], depth: int, labels: str, fewest: int = 2) -> dict[str, str]:
    """Images by the folder at `depth`. Those that lie beside the folders are left out."""
    parts = (name.split("/") for name in names)
    found = {"/".join(p): composed(p[depth]) for p in parts if len(p) > depth + 1}
    several = len(set(found.values())) >= fewest
    if labels == "folders" and not several:
        raise UserError("data.labels is folders, but the images are not in two or more folders.")
    # A stray cover picture does not undo the classes.
    if labels == "folders" or (labels == "auto" and several and len(found) >= 0.99 * len(names)):
        return found
    return dict.fromkeys(names, "")
