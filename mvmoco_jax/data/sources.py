"""Finds the source that a config names."""

from pathlib import Path

from mvmoco_jax.data.cifar import LAYOUTS, download_cifar, load_cifar
from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.data.digits import load_digits
from mvmoco_jax.errors import UserError

NAMES = (*LAYOUTS, "digits")


def absolute(path: str) -> str:
    """The form in which a run stores its data's path, to be found from any directory."""
    return path and str(Path(path).expanduser().absolute())


def load_dataset(path: str, name: str) -> Dataset:
    """The images at `path` or, with no path, the data set called `name`."""
    if name not in NAMES:
        raise UserError(f"data.name must be one of {', '.join(NAMES)}; it is {name!r}.")
    if not path:
        return load_digits() if name == "digits" else load_cifar(download_cifar(name), name)
    location = Path(absolute(path))
    if not location.exists():
        raise UserError(
            f"The data path {path} does not exist. Say where the images are with "
            "--config.data.path (train) or --data (eval)."
        )
    return load_cifar(location, name)
