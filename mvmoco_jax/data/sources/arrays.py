"""Images in a `.npy` or `.npz` file."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mvmoco_jax.config.schema import LABEL_SOURCES
from mvmoco_jax.data.dataset import (
    UNLABELLED,
    Convert,
    Dataset,
    Images,
    ReadOptions,
    Split,
    digest_of,
    fingerprint,
)
from mvmoco_jax.data.decoding import Bands, Decoded, Reading, Unreadable, ranges, to_pixels
from mvmoco_jax.data.decoding.bands import MAX_BANDS
from mvmoco_jax.data.decoding.format1 import from_array
from mvmoco_jax.data.holdout import train_and_test
from mvmoco_jax.data.labels.arrays import from_names, to_classes, why_no_classes
from mvmoco_jax.data.labels.files import read_labels
from mvmoco_jax.data.names import EXTRA, TESTS, TRAIN, split_in
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.data.sources import format1
from mvmoco_jax.errors import UserError

ARRAYS = (".npy", ".npz")
_KEYS = {"images": "labels", "x": "y", "data": "labels", "arr_0": "arr_1"}
_MORE_KEYS = {"image": "label", "imgs": "labels", "img": "label"}
_SPLITS = ("train", "", "val", "valid", "validation", "test", "unlabeled", "unlabelled", "extra")


class Part(NamedTuple):
    """One of the file's splits."""

    images: np.ndarray  # [images, height, width, bands]
    labels: np.ndarray | None


def load_arrays(path: Path, options: ReadOptions) -> Dataset:
    parts, notes = _parts(path), list[str]()
    first, *others = parts
    classes, labels = _labels(path, parts, options, notes)
    tests = [name for name in others if split_in(name) in TESTS and name in labels]
    tests = [name for name in tests if (labels[name] != UNLABELLED).any()]
    used = [first, *tests[:1]]
    if unused := [name for name in others if name not in used]:
        notes.append(f"Not used: the images of {' and '.join(unused)}.")
    reading = _settled([parts[name].images for name in used], options.reading, path.stem)
    splits = []
    for name in used:
        array = parts[name].images
        images = _images(array, name, reading, lambda image: np.asarray(to_pixels(image, reading)))
        if labels and not options.format1:
            digests = np.array([digest_of(np.ascontiguousarray(image)) for image in array])
            images = replace(images, digests=digests)
        splits.append(Split(images, labels.get(name)))
    train, test, more = train_and_test(splits[0], splits[1] if tests else None)
    digest = fingerprint(*(parts[name].images for name in used), *(s.labels for s in splits))
    return Dataset(
        path.stem, classes if test else [], train, test, digest, reading, {}, notes + more
    )


def every_row(path: Path, reading: Reading, convert: Convert) -> list[Images]:
    return [_images(part.images, name, reading, convert) for name, part in _parts(path).items()]


def _parts(path: Path) -> dict[str, Part]:
    """By their own names, and with the one to train on first."""
    arrays, parts = _read(path), dict[str, Part]()
    for split in _SPLITS:
        if found := _find(arrays, split):
            parts.setdefault(split or ("images" if TRAIN in parts else TRAIN), found)
    if not parts and len(arrays) == 1:
        parts[TRAIN] = Part(next(iter(arrays.values())), None)
    if not parts:
        raise UserError(
            f"{path} has the arrays {', '.join(arrays)}. Name them images and labels, or "
            "train_images, train_labels, test_images and test_labels."
        )
    return {
        name: part._replace(images=bands_last(part.images, path)) for name, part in parts.items()
    }


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"images": np.asarray(content)}
        with content:
            return {name.lower(): content[name] for name in content}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        is_sound = "Python objects" in str(error) or "pickle" in str(error)
        cause = (
            "holds Python objects, which are not read" if is_sound else "is cut short or damaged"
        )
        raise UserError(
            f"{path} {cause}. Save arrays of numbers with numpy.save or numpy.savez."
        ) from error


def _find(arrays: Mapping[str, np.ndarray], split: str) -> Part | None:
    for images, labels in (_KEYS | _MORE_KEYS).items():
        for pattern in (f"{split}_{{}}", f"{{}}_{split}") if split else ("{}",):
            if pattern.format(images) in arrays:
                return Part(arrays[pattern.format(images)], arrays.get(pattern.format(labels)))
    return None


def bands_last(images: np.ndarray, path: Path | str) -> np.ndarray:
    shape = list(images.shape)
    if images.ndim == 3 and shape[-1] > 4:
        images = images[..., None]
    elif images.ndim == 4 and shape[-1] > 4:
        first, middle, last = shape[1:]
        # Two equal sides are those of a square. Otherwise the bands are the shorter end.
        if first <= 4 or (first != middle and (middle == last or first < last)):
            images = images.transpose(0, 2, 3, 1)
    usable = images.ndim == 4 and images.shape[-1] <= MAX_BANDS and images.dtype.kind in "buif"
    if not usable or not images.size:
        stacks = " Of depth or time stacks, save single planes." * (images.ndim > 4)
        raise UserError(
            f"{path} holds {images.dtype} {shape}. Images are [images, height, width], or that "
            f"with up to {MAX_BANDS} bands last or second.{stacks}"
        )
    return images


def _labels(
    path: Path, parts: dict[str, Part], options: ReadOptions, notes: list[str]
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The classes, and the labels of the training split and of the first test split with any."""
    first = next(iter(parts))
    given = {name: part.labels for name, part in parts.items() if part.labels is not None}
    if options.labels.lower().endswith(".npy"):
        path = Path(options.labels)
        given[first] = _read(path)["images"]
    elif options.labels not in LABEL_SOURCES:
        rows = [f"{name}/{i}" for name, part in parts.items() for i in range(len(part.images))]
        found = read_labels(options, (), rows, [split_in(row.partition("/")[0]) for row in rows])
        classes, indices = from_names(found.of)
        notes += found.notes
        ends = np.cumsum([len(part.images) for part in parts.values()])
        return classes, dict(zip(parts, np.split(indices, ends[:-1]), strict=True))
    if options.labels == "none" or first not in given:
        return [], {}
    given = {name: given[name] for name in parts if name in given and split_in(name) != EXTRA}
    for name, labels in given.items():
        if labels.shape[:1] != (count := len(parts[name].images),):
            raise UserError(
                f"{path} has {count:,} images and labels of shape {list(labels.shape)}. "
                "Give each image one label, or set data.labels=none."
            )
        given[name] = labels[:, 0] if labels.shape[1:] == (1,) else labels
        if not options.format1 and (cause := why_no_classes(given[name])):
            notes.append(f"Each image {cause}.")
            return [], {}
    if options.format1:
        given = {n: given[n] for n in [first, *[n for n in ("val", "test") if n in given][:1]]}
    classes, splits = (format1.to_classes if options.format1 else to_classes)([*given.values()])
    return classes, dict(zip(given, splits, strict=True))


def _settled(arrays: list[np.ndarray], reading: Reading, name: str) -> Reading:
    if reading.version == 1:
        return reading
    rows = ranges.measured_on(range(len(arrays[0])), arrays[0][0].size)
    sample = [Bands.of(arrays[0][i]) for i in rows]
    counts = (x.band_count - (x.has_mask and x.band_count != reading.channels) for x in sample)
    bands = Counter(counts)
    # All rows have the same bands, so the last is a mask only if it always is.
    reading = reading.for_set(Counter([max(bands)]), name)
    try:
        for array in arrays:
            reading.chosen(array.shape[-1], Bands.of(array[0]).has_mask)
    except Unreadable as error:
        raise UserError(f"An image of {name} cannot be used: {error}.") from None
    if sample[0].is_deep and not reading.ranges:
        return reading._replace(ranges=ranges.set_ranges(ranges.sample(x, reading) for x in sample))
    return reading


def decoded_row(row: np.ndarray, reading: Reading) -> Decoded:
    return from_array(row, reading) if reading.version == 1 else Bands.of(row)


def _images(array: np.ndarray, name: str, reading: Reading, convert: Convert) -> Images:
    def read(index: int) -> Pixels:
        return convert(decoded_row(array[index], reading))

    sizes = np.tile(np.array(array.shape[1:3], np.int32), (len(array), 1))
    return Images(read, lambda i: f"{name}/{i}", np.arange(len(array)), sizes)
