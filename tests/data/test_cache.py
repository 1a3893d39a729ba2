"""The image cache is private and bounded, and no state of it changes a pixel."""

import os
import shutil

import numpy as np
import pytest

from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.sources import image_index, load_dataset
from tests.support import write_pictures


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/mvmoco/images"


def load(folder):
    return load_dataset(str(folder), "", ReadOptions(stored_size=16)).train.images


def pixels(images):
    return [images[i].tobytes() for i in range(len(images))]


def test_it_comes_back_private_when_deleted_during_a_run(cache, tmp_path):
    images = load(write_pictures(tmp_path / "pictures", ["."]))
    expected = pixels(images)
    shutil.rmtree(tmp_path / "cache")
    assert pixels(images) == expected
    assert len(list(cache.rglob("*.jpg"))) == 6
    assert cache.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("content", [b"", b"[]", b'{"00.png": 1}', b"\xff"])
def test_a_damaged_index_or_copy_is_made_again(cache, tmp_path, content):
    expected = pixels(load(write_pictures(tmp_path / "pictures", ["."])))
    for file in [*cache.rglob("index.json"), *cache.rglob("*.jpg")]:
        file.write_bytes(content)
    assert pixels(load(tmp_path / "pictures")) == expected


def test_one_that_cannot_be_written_is_named_once_and_done_without(cache, tmp_path, capsys):
    expected = pixels(load(write_pictures(tmp_path / "pictures", ["."])))
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()  # which stops root too
    assert pixels(load(tmp_path / "pictures")) == expected
    assert capsys.readouterr().out.count("Set XDG_CACHE_HOME") == 1


def test_the_copy_of_a_deleted_picture_goes(cache, tmp_path):
    load(write_pictures(tmp_path / "pictures", ["."]))
    (tmp_path / "pictures/00.png").unlink()
    load(tmp_path / "pictures")
    assert len(list(cache.rglob("*.jpg"))) == 5


def test_the_least_recently_used_folder_goes_and_never_the_one_in_use(cache, tmp_path, monkeypatch):
    entries = {}
    for name in "abc":
        load(write_pictures(tmp_path / name, ["."]))
        (entries[name],) = set(cache.iterdir()) - set(entries.values())
        os.utime(entries[name], (1000, 1000 + len(entries)))
    load(tmp_path / "a")
    size = sum(file.stat().st_size for file in entries["a"].rglob("*"))
    monkeypatch.setattr(image_index, "MAX_OTHER_BYTES", 2.5 * size)
    load(write_pictures(tmp_path / "d", ["."]))
    assert [entry.exists() for entry in entries.values()] == [True, False, True]
    monkeypatch.setattr(image_index, "MAX_OTHER_BYTES", 0)
    load(write_pictures(tmp_path / "e", ["."]))
    assert (len(list(cache.iterdir())), len(list(cache.rglob("*.jpg")))) == (1, 6)


def test_one_inside_the_data_is_no_part_of_it(cache, tmp_path):
    first = pixels(load(write_pictures(tmp_path, ["."])))
    np.testing.assert_equal(pixels(load(tmp_path)), first)
