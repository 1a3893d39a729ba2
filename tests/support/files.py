"""Writing image files, and reading them back as a set."""

import io

import numpy as np
import tifffile
from PIL import ImageCms

from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.sources import load_dataset


def load(path, **options):
    return load_dataset(str(path), "", ReadOptions(**options))


def names(split):
    return [split.images.name(i) for i in split.images.ids]


def classes(dataset, split):
    return [dataset.classes[label] if label >= 0 else None for label in split.labels]


def labels_by_name(dataset):
    splits = (dataset.train, dataset.test)
    return {n: c for s in splits for n, c in zip(names(s), classes(dataset, s), strict=True)}


def pixels(split):
    return np.stack([split.images[i] for i in range(len(split.images))])


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def write_tiffs(folder, images, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for i, image in enumerate(images):
        tifffile.imwrite(folder / f"{i:02}.tif", image, **options)
    return folder


def profile():
    """sRGB with its red and blue primaries exchanged."""
    icc = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return icc.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
