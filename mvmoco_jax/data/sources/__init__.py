"""A file for each source of images, and here the choice between them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvmoco_jax.config.schema import LABEL_SOURCES
from mvmoco_jax.data.dataset import Convert, Dataset, Images, ReadOptions
from mvmoco_jax.data.decoding import Bands, Reading
from mvmoco_jax.data.sources.arrays import ARRAYS, every_row, load_arrays
from mvmoco_jax.data.sources.cifar import (
    LAYOUTS,
    download_cifar,
    find_cifar,
    is_cifar_file,
    load_cifar,
)
from mvmoco_jax.data.sources.containers import kind_of
from mvmoco_jax.data.sources.digits import load_digits
from mvmoco_jax.data.sources.imagenet import DEVKIT
from mvmoco_jax.data.sources.pictures import every_picture, load_pictures, picture_places
from mvmoco_jax.data.sources.tfds import SCHEME, absolute_url, data_dir, every_record, load_tfds
from mvmoco_jax.errors import UserError

NAMES = (*LAYOUTS, "digits")
_USUAL = ReadOptions()


def absolute(path: str) -> str:
    """The form in which a run stores its data's path, to be found from any directory."""
    if path.startswith(SCHEME):
        return absolute_url(path)
    if "://" in path:
        raise UserError(f"Images cannot be read from {path}. Mount it, or copy it to a disk.")
    return path and str(Path(path).expanduser().absolute())


def absolute_labels(labels: str) -> str:
    """Likewise for `data.labels`."""
    return labels if labels in LABEL_SOURCES else str(Path(labels).expanduser().absolute())


def is_part_of(file: Path, path: str) -> bool:
    """Whether the source at `path` needs this file, which exists and is no picture."""
    source = Path(data_dir(path) if path.startswith(SCHEME) else path).expanduser().resolve()
    if source.is_file():
        return source.samefile(file)
    needed = path.startswith(SCHEME) or is_cifar_file(file.name) or DEVKIT in str(file)
    needed = needed or bool(kind_of(file.name))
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
        own = load_digits() if name == "digits" else load_cifar(download_cifar(name))
        return _as_it_is(own, options)
    if path.startswith(SCHEME):
        return load_tfds(path, options)
    location = Path(absolute(path))
    if not location.exists():
        raise UserError(
            f"The data path {path} does not exist. Say where the images are with "
            "--config.data.path (train) or --data (eval)."
        )
    if _is_array(location):
        return load_arrays(location, options)
    if cifar := find_cifar(location, name):
        return _as_it_is(load_cifar(cifar), options)
    return load_pictures(location, options)


def every_image(path: str, name: str, options: ReadOptions, convert: Convert) -> list[Images]:
    """Those of every split, whatever the labels are. Reading one gives `convert` its image."""
    column = options.image_column if options.labels in LABEL_SOURCES else ""  # or a label file's
    options = options._replace(labels="none", image_column=column, format1=False)
    if path.startswith(SCHEME):
        return every_record(path, options.reading, convert)
    location = Path(absolute(path))
    if _is_array(location):
        return every_row(location, options.reading, convert)
    if not (cifar := find_cifar(location, name)):
        return [every_picture(location, options, convert)]

    def converted(images: Images) -> Images:
        return replace(images, read=lambda i: convert(Bands.of(images.read(i))), array=None)

    dataset = load_cifar(cifar)
    return [converted(split.images) for split in (dataset.train, dataset.test) if split]


def splits_and_labels(path: str, name: str, options: ReadOptions) -> dict[str, tuple[str, str]]:
    """By the names that `every_image` gives. Only the source's own splits count. "" is none."""
    location = Path(absolute(path))
    if not (path.startswith(SCHEME) or _is_array(location) or find_cifar(location, name)):
        return picture_places(location, options)
    dataset = load_dataset(path, name, options)
    classes, known = dict(enumerate(dataset.classes)), dict[str, int]()
    for images, labels in filter(None, (dataset.train, dataset.test)):
        if labels is not None:
            known.update(zip(map(images.name, images.ids.tolist()), labels, strict=True))
    splits = every_image(path, name, options, np.asarray)  # with those that training leaves out
    rows = (images.name(i) for images in splits for i in images.ids.tolist())
    return {row: (row.partition("/")[0], classes.get(known.get(row, -1), "")) for row in rows}


def _is_array(path: Path) -> bool:
    return path.suffix.lower() in ARRAYS and path.is_file()


def _as_it_is(dataset: Dataset, options: ReadOptions) -> Dataset:
    if options.reading.bands or options.labels not in LABEL_SOURCES:
        raise UserError(f"{dataset.name} has its own bands and labels. Leave those fields unset.")
    reading: Reading = options.reading.for_set(Counter([3]), dataset.name)
    return replace(dataset, reading=reading)
