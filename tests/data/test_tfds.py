"""TensorFlow Datasets, on scikit-learn's digits as TFDS itself prepares them."""

import json
import os
import pickle
import resource
import shutil

import cloudpickle
import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from mvmoco_jax import UserError
from mvmoco_jax.data.sources import absolute, load_dataset
from mvmoco_jax.data.sources.digits import load_digits

gcs_utils._is_gcs_disabled = True
DIGITS = load_digits()


class RealDigits(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        image, label = (
            tfds.features.Image(shape=(16, 16, 3)),
            tfds.features.ClassLabel(num_classes=10),
        )
        features = tfds.features.FeaturesDict({"image": image, "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, _):
        splits = {"train": DIGITS.train, "test": DIGITS.test}
        return {name: self._generate_examples(split) for name, split in splits.items()}

    def _generate_examples(self, split):
        for i in range(100):
            yield i, {"image": Image.fromarray(split.images[i]), "label": split.labels[i]}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds") / "my data"
    RealDigits(data_dir=folder, file_format="array_record").download_and_prepare()
    return folder


def load(query):
    return load_dataset(absolute(f"tfds://real_digits?{query}"), "")


def test_pixels_and_labels_are_those_that_went_in(prepared):
    dataset = load(f"data_dir={prepared}")
    for ours, theirs in [(dataset.train, DIGITS.train), (dataset.test, DIGITS.test)]:
        np.testing.assert_array_equal(
            [ours.images[i] for i in range(100)], theirs.images.array[:100]
        )
        np.testing.assert_array_equal(ours.labels, theirs.labels[:100])
    in_a_worker = pickle.loads(cloudpickle.dumps(dataset.train.images))
    np.testing.assert_array_equal(in_a_worker[7], DIGITS.train.images[7])


def test_splits_can_be_chosen(prepared, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared))
    dataset = load("train=train[:20%]+test&test=train[90:]")
    assert len(dataset.train.images) == 120
    assert dataset.test.labels.tolist() == DIGITS.train.labels[90:100].tolist()
    assert dataset.fingerprint != load("").fingerprint
    with pytest.raises(UserError, match="no split extra. It has: train, test"):  # noqa: RUF043
        load("train=extra")


def test_a_set_may_have_more_shards_than_a_process_may_have_open_files(tmp_path):
    config = tfds.download.DownloadConfig(num_shards=100)
    builder = RealDigits(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(download_config=config)
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * len(os.listdir("/dev/fd")) + 40, usual[1]))  # noqa: PTH208
    try:
        dataset = load(f"data_dir={tmp_path}")
        read = [split.images[i] for split in (dataset.test, dataset.train) for i in range(100)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    np.testing.assert_array_equal(read[100:], DIGITS.train.images.array[:100])


def test_the_command_that_mends_it_is_printed(prepared, tmp_path):
    with pytest.raises(UserError) as refusal:
        load(f"data_dir={tmp_path}")
    build = f"tfds build real_digits --data_dir={tmp_path} --file_format=array_record"
    assert str(refusal.value).endswith(build)

    info = shutil.copytree(prepared, tmp_path / "old") / "real_digits/1.0.0/dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    with pytest.raises(UserError) as refusal:
        load(f"data_dir={tmp_path}/old")
    convert = f"convert_format --dataset_version_dir={info.parent} --out_file_format=array_record"
    assert str(refusal.value).endswith(convert)


def test_a_set_that_was_converted_is_read(prepared, tmp_path):
    """`tfds convert_format` leaves TFRecord as the set's first format."""
    info = shutil.copytree(prepared, tmp_path / "old") / "real_digits/1.0.0/dataset_info.json"
    formats = {"fileFormat": "tfrecord", "alternativeFileFormats": ["array_record"]}
    info.write_text(json.dumps(json.loads(info.read_text()) | formats))
    image = load(f"data_dir={tmp_path}/old").train.images[7]
    np.testing.assert_array_equal(image, DIGITS.train.images[7])


def test_labels_that_a_crash_left_empty_in_the_cache_are_read_again(
    prepared, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before, kept = load(f"data_dir={prepared}"), list(tmp_path.rglob("*.npy"))
    for file in kept:
        file.write_bytes(b"")
    assert (len(kept), load(f"data_dir={prepared}").fingerprint) == (2, before.fingerprint)
