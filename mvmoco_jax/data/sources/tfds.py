"""An image data set of TensorFlow Datasets: `tfds://NAME?data_dir=DIR&train=SPLIT&test=SPLIT`."""

import hashlib
import io
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from mvmoco_jax import cache
from mvmoco_jax.data.dataset import Dataset, Images, ReadOptions, Split, fingerprint, hold_out
from mvmoco_jax.data.decoding import common_range, decode, to_pixels
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.errors import UserError
from mvmoco_jax.terminal import tracked

SCHEME = "tfds://"
_OPTIONS = ("data_dir", "train", "test")
_MAX_LABEL_BYTES = 10**8  # of those in the cache
_TESTS = ("validation", "val", "test")


def _parse(url: str) -> tuple[str, dict[str, str]]:
    name, _, query = url.removeprefix(SCHEME).partition("?")
    # Splits hold "+" and "%", as in train[:10%]+test, so only the folder is unquoted.
    options = {key: value for key, _, value in (o.partition("=") for o in query.split("&") if o)}
    if not name or not options.keys() <= set(_OPTIONS):
        raise UserError(f"Write {url} as {SCHEME}NAME?data_dir=DIR&train=SPLIT&test=SPLIT.")
    folder = unquote(options.get("data_dir", os.getenv("TFDS_DATA_DIR", "~/tensorflow_datasets")))
    folder = folder if "://" in folder else str(Path(folder).expanduser().absolute())
    return name, options | {"data_dir": folder}


def data_dir(url: str) -> str:
    return _parse(url)[1]["data_dir"]


def absolute_url(url: str) -> str:
    name, options = _parse(url)
    options["data_dir"] = quote(options["data_dir"], safe="/: ")
    return f"{SCHEME}{name}?{'&'.join(f'{key}={value}' for key, value in options.items())}"


def load_tfds(url: str, read_options: ReadOptions) -> Dataset:
    import tensorflow_datasets as tfds  # slow to import

    name, options = _parse(url)
    builder = _builder(tfds, name, options["data_dir"])
    features, splits = builder.info.features, builder.info.splits
    image = _feature(features, tfds.features.Image, "image")
    label = _feature(features, tfds.features.ClassLabel, "label")
    if image is None:
        raise UserError(f"{name} has no image among its features: {', '.join(features.keys())}.")
    classes = list(features[label].names) if label and read_options.labels != "none" else []
    shape, dtype = features[image].shape, np.dtype(features[image].np_dtype)
    if dtype.kind == "f":
        raise UserError(f"{name} holds float images, which are not read. Save them as a .npy file.")
    digest = hashlib.sha256(f"{builder.info.full_name} {builder.info.dataset_size:d}".encode())

    def source(split: str) -> Any:
        try:
            return builder.as_data_source(
                split, decoders={image: tfds.decode.SkipDecoding()}, file_format="array_record"
            )
        except (ValueError, KeyError, AssertionError) as error:
            raise UserError(f"{name} has no split {split}. It has: {', '.join(splits)}.") from error

    train, value_range = source(options.get("train", "train")), None
    if dtype != np.uint8:
        sample = (decode(train[i][image]) for i in range(0, len(train), len(train) // 2000 + 1))
        value_range = read_options.value_range or common_range(deep.extremes() for deep in sample)  # type: ignore[union-attr]

    def load(records: Any, title: str) -> Split:
        def read(index: int) -> Pixels:
            return to_pixels(decode(records[index][image]), value_range)

        ids = np.arange(len(records))
        for index in ids[:: len(ids) // 100 + 1]:
            digest.update(records[int(index)][image])
        sizes = None if None in shape[:2] else np.tile(np.int32(shape[:2]), (len(ids), 1))
        pictures = Images(read, lambda i: f"{title}/{i}", ids, sizes)
        if not classes:
            return Split(pictures, None)
        digest.update(f"{title} {len(ids)}".encode())
        labels = _labels(records, label, f"{digest.hexdigest()}-{_written(builder)}")
        return Split(pictures, labels if labels.min() >= 0 else None)  # -1 is a withheld label

    training, testing = load(train, options.get("train", "train")), None
    tests = [options["test"]] if "test" in options else filter(splits.__contains__, _TESTS)
    for split in tests if training.labels is not None else ():
        if (candidate := load(source(split), split)).labels is not None:
            testing = candidate
            break
    if testing is None:
        training, testing = hold_out(training)
    identity = np.array([digest.hexdigest(), len(training.images)], "S")
    identity_and_labels = fingerprint(identity, training.labels, testing and testing.labels)
    return Dataset(
        builder.name,
        classes if testing else [],
        training,
        testing,
        identity_and_labels,
        value_range,
    )


def _labels(records: Any, label: str | None, identity: str) -> np.ndarray:
    """Reading them reads every image, so they are kept."""
    name, file = Path("labels", f"{identity}.npy"), io.BytesIO()
    with suppress(OSError, ValueError, EOFError):  # lost, or cut short by a crash
        return np.asarray(np.load(cache.cache_folder() / name))
    labels = np.array([each[label] for each in tracked(records, len(records), "Reading")], np.int32)
    np.save(file, labels)
    with suppress(OSError):  # without a cache, a start only takes longer
        cache.store(name, file.getvalue())
        cache.prune(cache.cache_folder() / name.parent, _MAX_LABEL_BYTES, keep=name.name)
    return labels


def _builder(tfds: Any, name: str, folder: str) -> Any:
    """Opens what is on disk, and fetches nothing."""
    from tensorflow_datasets.core import read_only_builder
    from tensorflow_datasets.core.utils import gcs_utils

    usual, gcs_utils._is_gcs_disabled = gcs_utils._is_gcs_disabled, True
    try:
        builder = read_only_builder.builder_from_files(name, data_dir=folder)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        build = ["tfds", "build", name, f"--data_dir={folder}", "--file_format=array_record"]
        raise UserError(
            f"{name} is not prepared in {folder}. With TensorFlow installed, run:\n"
            + shlex.join(build)
        ) from error
    finally:
        gcs_utils._is_gcs_disabled = usual
    if tfds.core.FileFormat.ARRAY_RECORD not in builder.info.available_file_formats():
        where = f"--dataset_version_dir={builder.data_dir}"
        convert = ["tfds", "convert_format", where, "--out_file_format=array_record"]
        raise UserError(
            f"{name} is stored as TFRecord or Parquet, and random access needs ArrayRecord. With "
            f"TensorFlow installed, run:\n{shlex.join(convert)}"
        )
    return builder


def _written(builder: Any) -> int:
    """When the set was prepared."""
    return int((builder.data_path / "dataset_info.json").stat().mtime)


def _feature(features: Any, kind: type, usual: str) -> str | None:
    found = [key for key, feature in features.items() if isinstance(feature, kind)]
    return usual if usual in found else min(found, default=None)
