"""Folders as public data sets lay them out."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support import write_pictures
from tests.support.files import load, names


def homes(split):
    return sorted({name.rpartition("/")[0] for name in names(split)})


def every(pattern, *choices):
    return [pattern.format(choice) for choice in choices]


def pets(pattern, *splits):
    return [pattern.format(split, kind) for split in splits for kind in ("cat", "dog")]


@pytest.mark.parametrize(
    ("pattern", "train", "test"),
    [
        ("pets/pets/{}/{}", "train", "val"),
        ("images/{}/{}", "train", "test"),
        ("{}/{}", "train2017", "val2017"),
        ("{}/{}", "train_images", "test_images"),
        ("{}/{}", "Training Set", "TestSet"),
        ("{0}/{0}/{1}", "seg_train", "seg_test"),
        ("{1}/{0}", "train", "valid"),
        ("{}/{}/images", "train", "test"),
        ("{}/{}", "val", "test"),
    ],
)
def test_splits_are_found(tmp_path, pattern, train, test):
    dataset = load(write_pictures(tmp_path, pets(pattern, train, test), each=2))
    assert dataset.classes == ["cat", "dog"]
    assert homes(dataset.train) == pets(pattern, train)
    assert homes(dataset.test) == pets(pattern, test)
    assert dataset.train.labels.tolist() == dataset.test.labels.tolist() == [0, 0, 1, 1]
    assert "The classes are cat, dog." in dataset.describe()


@pytest.mark.parametrize(
    ("folders", "trained"),
    [
        (every("{}2017", "train", "val", "test"), ["train2017"]),
        (every("images/{}", "train", "val", "test"), ["images/train"]),
        (every("{}/images", "train", "valid"), ["train/images"]),
        (["imagesTr", "imagesTs"], ["imagesTr"]),
        (["train", "unlabeled"], ["train", "unlabeled"]),
        (["images_001", "images_002"], ["images_001", "images_002"]),
        (["cars_train", "cars_test", "samples"], ["cars_train"]),
        (["2023/a", "2024/b", "old/train", "old/test"], ["2023/a", "2024/b", "old/train"]),
    ],
)
def test_split_folders_are_no_classes(tmp_path, folders, trained):
    dataset = load(write_pictures(tmp_path, folders))
    assert (homes(dataset.train), dataset.test) == (trained, None)


@pytest.mark.parametrize(
    "folders",
    [
        ["bullet_train", "bus", "test_tube"],
        ["bullet_train", "steam_train"],
        ["invalid", "valid"],
        ["with_mask", "without_mask"],
        ["face", "mask"],
        ["bottles", "labels"],
    ],
)
def test_classes_may_have_such_names(tmp_path, folders):
    assert load(write_pictures(tmp_path / "wrapper", folders).parent).classes == folders


def test_classes_are_the_deepest_folders_that_the_splits_share(tmp_path):
    leaves = ["paint/brushes", "tools/hammers", "tools/saws/hand", "tools/saws/jig"]
    write_pictures(tmp_path / "shop", [f"{s}/{x}" for s in ("train", "test") for x in leaves], 1)
    assert load(tmp_path / "shop").classes == leaves
    assert load(tmp_path / "shop", labels="folders").classes == ["paint", "tools"]
    clips = [*pets("{}/{}/clip1", "train"), *pets("{}/{}/clip2", "test")]
    assert load(write_pictures(tmp_path / "videos", clips, 1)).classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("JPEGImages/{}.png", "SegmentationClass/{}.png"),
        ("images/training/{}.png", "annotations/training/{}.png"),
        ("train/{}.png", "train_masks/{}_mask.png"),
        ("{}/images/a.png", "{}/masks/b.png"),
        ("frames/{}.png", "ground_truth/{}.png"),
        ("images/{}_eye.png", "1st_manual/{}_drawn.png"),
        ("images/{}.png", "annotations/trimaps/{}.png"),
        ("imgs/{}.png", "depth/{}.png"),
        ("case ({}).png", "case ({})_mask_1.png"),
        ("{}_sat.png", "{}_mask.png"),
    ],
)
def test_masks_are_no_class_and_do_not_train(tmp_path, images, masks):
    random = np.random.default_rng(0)
    for i in range(12):
        picture = random.integers(0, 256, (16, 16, 3), np.uint8)
        for pattern, values in ((images, picture), (masks, picture[..., 0] // 128 * 255)):
            (path := tmp_path / pattern.format(i)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(path)
    dataset = load(tmp_path)
    used = names(dataset.train) + (names(dataset.test) if dataset.test else [])
    assert sorted(used) == sorted(images.format(i) for i in range(12))
    assert any("12 masks" in note for note in dataset.notes)


def test_copies_lie_on_one_side_of_our_split_and_are_counted_across_the_users(tmp_path):
    write_pictures(tmp_path / "train", ["a", "b"], each=20)
    for file in list(tmp_path.rglob("*.png")):
        Image.open(file).save(file.with_suffix(".bmp"))
    dataset = load(tmp_path)
    trained, tested = ({name[:-4] for name in names(s)} for s in (dataset.train, dataset.test))
    assert (len(trained), len(tested), trained & tested) == (36, 4, set())

    write_pictures(tmp_path / "test", ["a", "b"], seed=1)
    for i in range(3):
        shutil.copy(tmp_path / f"train/a/0{i}.png", tmp_path / f"test/a/copy {i}.png")
    assert load(tmp_path).notes[0].startswith("3 test images are copies of training images")
