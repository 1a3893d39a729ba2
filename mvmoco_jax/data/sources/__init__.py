"""A file for each source of images, and here the choice between them."""

from pathlib import Path

from mvmoco_jax.data.dataset import Dataset, ReadOptions
from mvmoco_jax.data.sources.arrays import load_arrays
from mvmoco_jax.data.sources.cifar import (
    LAYOUTS,
    download_cifar,
    find_cifar,
    is_cifar_file,
    load_cifar,
)
from mvmoco_jax.data.sources.digits import load_digits
from mvmoco_jax.data.sources.folder import load_folder
from mvmoco_jax.data.sources.imagenet import DEVKIT
from mvmoco_jax.data.sources.tfds import SCHEME, absolute_url, data_dir, load_tfds
from mvmoco_jax.errors import UserError

NAMES = (*LAYOUTS, "digits")
ARRAYS = (".npy", ".npz")
_USUAL = ReadOptions()


def absolute(path: str) -> str:
    """The form in which a run stores its data's path, to be found from any directory."""
    if path.startswith(SCHEME):
        return absolute_url(path)
    if "://" in path:
        raise UserError(f"Images cannot be read from {path}. Mount it, or copy it to a disk.")
    return path and str(Path(path).expanduser().absolute())


def is_part_of(file: Path, path: str) -> bool:
    """Whether the source at `path` needs this file, which exists and is no picture."""
    source = Path(data_dir(path) if path.startswith(SCHEME) else path).expanduser().resolve()
    if source.is_file():
        return source.samefile(file)
    needed = path.startswith(SCHEME) or is_cifar_file(file.name) or DEVKIT in str(file)
    return needed and file.is_relative_to(source)


def require_source(path: str, name: str) -> None:
    """The checks that need no reading."""
    if not path and not name:
        raise UserError("Say where the images are with --config.data.path=FOLDER.")
    if name and name not in NAMES:
        raise UserError(f"data.name must be one of {', '.join(NAMES)}; it is {name!r}.")


def load_dataset(path: str, name: str, options: ReadOptions = _USUAL) -> Dataset:
    """The images at `path` or, with no path, the data set called `name`."""
    require_source(path, name)
    if not path:
        return load_digits() if name == "digits" else load_cifar(download_cifar(name))
    if path.startswith(SCHEME):
        return load_tfds(path, options)
    location = Path(absolute(path))
    if not location.exists():
        raise UserError(
            f"The data path {path} does not exist. Say where the images are with "
            "--config.data.path (train) or --data (eval)."
        )
    if location.suffix.lower() in ARRAYS and location.is_file():
        return load_arrays(location, options)
    if cifar := find_cifar(location, name):
        return load_cifar(cifar)
    return load_folder(location, options)
