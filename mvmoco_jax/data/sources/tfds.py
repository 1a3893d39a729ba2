"""An image data set of TensorFlow Datasets: `tfds://NAME?data_dir=DIR&train=SPLIT&test=SPLIT`."""

import hashlib
import io
import os
import re
import resource
import shlex
from bisect import bisect_right
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from mvmoco_jax import cache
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
from mvmoco_jax.data.decoding import Bands, Reading, decode, ranges, to_pixels
from mvmoco_jax.data.holdout import train_and_test
from mvmoco_jax.errors import UserError
from mvmoco_jax.terminal import tracked

SCHEME = "tfds://"
_OPTIONS = ("data_dir", "train", "test")
_MAX_LABEL_BYTES = 10**8  # of those in the cache
_INSTALL = "After pip install tensorflow apache-beam mlcroissant, run:"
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


class _Records:
    """A split. TFDS's own source keeps every shard open, which for ImageNet is too many."""

    def __init__(self, builder: Any, split: str) -> None:
        import tensorflow_datasets as tfds  # slow to import

        self.title, self._features, splits = split, builder.info.features, builder.info.splits
        self.image = _feature(self._features, tfds.features.Image, "image")
        self.label = _feature(self._features, tfds.features.ClassLabel, "label")
        if self.image is None:
            names = ", ".join(self._features.keys())
            raise UserError(f"{builder.name} has no image among its features: {names}.")
        self.shape, self.dtype = (
            self._features[self.image].shape,
            self._features[self.image].np_dtype,
        )
        if np.dtype(self.dtype).kind == "f":
            raise UserError(
                f"{builder.name} holds float images, which are not read. Save them as a .npy file."
            )
        try:
            self._shards = splits[split].file_instructions
        except (ValueError, KeyError, AssertionError) as error:
            raise UserError(
                f"{builder.name} has no split {split}. It has: {', '.join(splits)}."
            ) from error
        self._starts = [0, *accumulate(shard.take for shard in self._shards)]
        self._decoders = {self.image: tfds.decode.SkipDecoding()}

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens the shards for itself."""
        return {name: value for name, value in vars(self).items() if name != "_open"}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Any:
        shard = bisect_right(self._starts, index) - 1
        (record,) = self._open(shard).read([self._shards[shard].skip + index - self._starts[shard]])
        return self._features.deserialize_example_np(record, decoders=self._decoders)

    def images(self, reading: Reading, convert: Convert) -> Images:
        ids = np.arange(len(self))
        sizes = None if None in self.shape[:2] else np.tile(np.int32(self.shape[:2]), (len(ids), 1))
        return Images(
            lambda i: convert(decode(self[i][self.image], reading)),
            lambda i: f"{self.title}/{i}",
            ids,
            sizes,
            is_portable=True,
        )

    @cached_property
    def _open(self) -> Any:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return lru_cache(files // 4 if files > 0 else None)(self._reader)

    def _reader(self, shard: int) -> Any:
        from array_record.python.array_record_module import ArrayRecordReader

        # A set that was converted keeps the names of its first format.
        name = re.sub(r"\.\w+(-\d+-of-\d+)$", r".array_record\1", self._shards[shard].filename)
        return ArrayRecordReader(name, "readahead_buffer_size:0", file_reader_buffer_size=2**15)


def load_tfds(url: str, read_options: ReadOptions) -> Dataset:
    if read_options.labels not in LABEL_SOURCES:
        raise UserError("A TensorFlow data set has its own labels. Leave data.labels unset.")
    name, options = _parse(url)
    builder = _builder(name, options["data_dir"])
    train = _Records(builder, options.get("train", "train"))
    is_labelled = train.label and read_options.labels != "none"
    classes = list(builder.info.features[train.label].names) if is_labelled else []
    digest = hashlib.sha256(f"{builder.info.full_name} {builder.info.dataset_size:d}".encode())
    reading = read_options.reading.for_set(Counter([3]), name)
    if np.dtype(train.dtype) != np.uint8 and not reading.ranges and reading.version > 1:
        chosen = ranges.measured_on(range(len(train)), values=1)
        deep = (decode(train[i][train.image], reading) for i in chosen)
        samples = (ranges.sample(image, reading) for image in deep if isinstance(image, Bands))
        reading = reading._replace(ranges=ranges.set_ranges(samples))

    def load(records: _Records) -> Split:
        images = records.images(reading, lambda image: np.asarray(to_pixels(image, reading)))
        for index in range(0, len(records), len(records) // 100 + 1):
            digest.update(records[index][records.image])
        if not classes:
            return Split(images, None)
        digest.update(f"{records.title} {len(records)}".encode())
        labels, digests = _labels_and_digests(records, f"{digest.hexdigest()}-{_written(builder)}")
        withheld = labels == UNLABELLED
        if withheld.any() if read_options.format1 else withheld.all():
            return Split(images, None)
        images = images if read_options.format1 else replace(images, digests=digests)
        return Split(images, labels.astype(np.int32))

    training, splits = load(train), builder.info.splits
    tests = [options["test"]] if "test" in options else filter(splits.__contains__, _TESTS)
    candidates = (load(_Records(builder, test)) for test in tests if training.labels is not None)
    testing = next((split for split in candidates if split.labels is not None), None)
    training, testing, notes = train_and_test(training, testing)
    identity = np.array([digest.hexdigest(), len(training.images)], "S")
    whole = fingerprint(identity, training.labels, testing and testing.labels)
    return Dataset(
        builder.name, classes if testing else [], training, testing, whole, reading, {}, notes
    )


def every_record(url: str, reading: Reading, convert: Convert) -> list[Images]:
    """Of the splits that the address names, or else of all."""
    name, options = _parse(url)
    builder = _builder(name, options["data_dir"])
    named = [options[role] for role in ("train", "test") if role in options]
    return [_Records(builder, s).images(reading, convert) for s in named or builder.info.splits]


def _labels_and_digests(records: _Records, identity: str) -> np.ndarray:
    """Reading them reads every image, so they are kept."""
    name, file = Path("labels", f"{identity}-2.npy"), io.BytesIO()
    with suppress(OSError, ValueError, EOFError):  # lost, or cut short by a crash
        return np.asarray(np.load(cache.cache_folder() / name))
    each = tracked(map(records.__getitem__, range(len(records))), len(records), "Reading")
    table = np.array([(int(x[records.label]), digest_of(x[records.image])) for x in each]).T
    np.save(file, table)
    with suppress(OSError):  # without a cache, a start only takes longer
        cache.store(name, file.getvalue())
        cache.prune(cache.cache_folder() / name.parent, _MAX_LABEL_BYTES, keep=name.name)
    return table


def _builder(name: str, folder: str) -> Any:
    """Opens what is on disk, and fetches nothing."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder
    from tensorflow_datasets.core.utils import gcs_utils

    usual, gcs_utils._is_gcs_disabled = gcs_utils._is_gcs_disabled, True
    try:
        builder = read_only_builder.builder_from_files(name, data_dir=folder)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        build = ["tfds", "build", name, f"--data_dir={folder}", "--file_format=array_record"]
        raise UserError(
            f"{name} is not prepared in {folder}. {_INSTALL}\n{shlex.join(build)}"
        ) from error
    finally:
        gcs_utils._is_gcs_disabled = usual
    if tfds.core.FileFormat.ARRAY_RECORD not in builder.info.available_file_formats():
        where = f"--dataset_version_dir={builder.data_dir}"
        convert = ["tfds", "convert_format", where, "--out_file_format=array_record"]
        raise UserError(
            f"{name} is stored as TFRecord or Parquet, and random access needs ArrayRecord. "
            f"{_INSTALL}\n{shlex.join(convert)}"
        )
    return builder


def _written(builder: Any) -> int:
    """When the set was prepared."""
    return int((builder.data_path / "dataset_info.json").stat().mtime)


def _feature(features: Any, kind: type, usual: str) -> str | None:
    found = [key for key, feature in features.items() if isinstance(feature, kind)]
    return usual if usual in found else min(found, default=None)
