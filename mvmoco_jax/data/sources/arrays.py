"""Images in a `.npy` or `.npz` file."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mvmoco_jax.data.dataset import Dataset, Images, ReadOptions, Split, fingerprint, hold_out
from mvmoco_jax.data.decoding import Deep, ValueRange, common_range, from_channels, to_pixels
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.errors import UserError

_KEYS = (("images", "labels"), ("x", "y"), ("data", "labels"), ("arr_0", "arr_1"))
_RANGE_SAMPLE = 2000

Labelled = tuple[np.ndarray, np.ndarray | None]


def load_arrays(path: Path, options: ReadOptions, *, split: bool = True) -> Dataset:
    """Without `split`, no images are held out."""
    arrays = _read(path)
    train = _find(arrays, ("train", ""))
    if not train and len(arrays) == 1:
        train = next(iter(arrays.values())), None
    if not train:
        raise UserError(
            f"{path} has the arrays {', '.join(arrays)}. Name them images and labels, or "
            "train_images, train_labels, test_images and test_labels."
        )
    test = _find(arrays, ("val", "test"))
    parts = [_checked(*train, path)]
    if options.labels == "none" or train[1] is None:
        parts = [(parts[0][0], None)]
    elif test and test[1] is not None:
        parts.append(_checked(*test, path))

    deep = [images for images, _ in parts if images.dtype != np.uint8]
    sample = (image for images in deep for image in images[:: len(images) // _RANGE_SAMPLE + 1])
    value_range = None
    if deep:
        value_range = options.value_range or common_range(Deep(i).extremes() for i in sample)
    classes = np.unique(np.concatenate([[] if y is None else y for _, y in parts]))
    splits = [
        Split(
            _images(images, name, value_range),
            None if labels is None else np.searchsorted(classes, labels).astype(np.int32),
        )
        for (images, labels), name in zip(parts, ("train", "test"), strict=False)
    ]
    first, *rest = splits
    training, testing = (first, rest[0]) if rest else hold_out(first) if split else (first, None)
    digest = fingerprint(*(images for images, _ in parts), *(s.labels for s in splits))
    names = [str(name) for name in classes] if testing else []
    return Dataset(path.stem, names, training, testing, digest, value_range)


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"images": content}
        with content:
            return {name.lower(): content[name] for name in content}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} is cut short, damaged, or holds Python objects, which are not read. "
            "Save arrays of numbers with numpy.save or numpy.savez."
        ) from error


def _find(arrays: Mapping[str, np.ndarray], splits: tuple[str, ...]) -> Labelled | None:
    for split in splits:
        for images, labels in _KEYS:
            for pattern in (f"{split}_{{}}", f"{{}}_{split}") if split else ("{}",):
                if pattern.format(images) in arrays:
                    return arrays[pattern.format(images)], arrays.get(pattern.format(labels))
    return None


def _checked(images: np.ndarray, labels: np.ndarray | None, path: Path) -> Labelled:
    """Images as `[images, height, width, channels]`, and a label for each."""
    shape = list(images.shape)
    if images.ndim == 3 and shape[-1] > 4:
        images = images[..., None]
    elif images.ndim == 4 and shape[-1] > 4 and shape[1] <= 4:
        images = images.transpose(0, 2, 3, 1)
    usable = images.ndim == 4 and images.shape[-1] in (1, 3, 4) and images.dtype.kind in "buif"
    if not usable or not images.size:
        raise UserError(
            f"{path} holds {images.dtype} {shape}. Images are [images, height, width], or that "
            "with 1, 3 or 4 channels last or second."
        )
    if labels is None:
        return images, None
    if labels.shape == (len(images), 1):
        labels = labels[:, 0]
    if labels.shape != (len(images),):
        raise UserError(
            f"{path} has {len(images):,} images and labels of shape {list(labels.shape)}. "
            "Give each image one label, or set data.labels=none."
        )
    return images, labels


def _images(images: np.ndarray, name: str, value_range: ValueRange | None) -> Images:
    def read(index: int) -> Pixels:
        if images.dtype == np.uint8 or value_range is None:
            pixels = np.asarray(images[index])
            is_rgb = pixels.shape[-1] == 3
            return pixels if is_rgb else np.asarray(from_channels(pixels))
        return to_pixels(Deep(images[index]), value_range)

    sizes = np.tile(np.array(images.shape[1:3], np.int32), (len(images), 1))
    return Images(read, lambda i: f"{name}/{i}", np.arange(len(images)), sizes)
