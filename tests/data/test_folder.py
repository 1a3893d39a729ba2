import os
import shutil
import tarfile
import unicodedata

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from mvmoco_jax import UserError
from mvmoco_jax.cache import cache_folder
from mvmoco_jax.data.decoding import Reading
from mvmoco_jax.data.sources import files
from tests.support import write_pictures
from tests.support.files import classes, load, names


@pytest.mark.parametrize("folders", [["."], ["only"], ["2023/may", "2024/june"], [".", "a", "b"]])
def test_without_class_folders_every_image_trains(tmp_path, folders):
    dataset = load(write_pictures(tmp_path, folders))
    assert (dataset.test, dataset.train.labels) == (None, None)
    assert len(dataset.train.images) == 6 * len(folders)


def test_a_tenth_of_each_class_is_held_out(tmp_path):
    dataset = load(write_pictures(tmp_path, ["bus", "car", "train"], each=20))
    assert classes(dataset, dataset.test) == ["bus", "bus", "car", "car", "train", "train"]
    assert len({*names(dataset.train), *names(dataset.test)}) == 54 + 6
    assert [name.split("/")[0] for name in names(dataset.train)] == classes(dataset, dataset.train)
    assert load(tmp_path, labels="none").test is None


def test_classes_with_subfolders_are_taken_on_request(tmp_path):
    write_pictures(tmp_path, ["cat/day", "cat/night", "dog"])
    assert "data.labels=folders" in load(tmp_path).notes[0]
    assert load(tmp_path, labels="folders").classes == ["cat", "dog"]
    assert load(tmp_path, labels="leaves").classes == ["cat/day", "cat/night", "dog"]


@pytest.mark.parametrize("test", ["val", "Test"])
def test_classes_are_matched_by_name_across_splits(tmp_path, test):
    decomposed = unicodedata.normalize("NFD", "é")
    write_pictures(
        tmp_path, ["train/a", "train/é", "train/z", f"{test}/{decomposed}", f"{test}/b"], 1
    )
    dataset = load(tmp_path)
    assert classes(dataset, dataset.train) == ["a", "z", "é"]
    assert classes(dataset, dataset.test) == ["b", "é"]
    assert dataset.train.labels[-1] == dataset.test.labels[-1]


def test_a_test_folder_without_labels_is_never_trained_on(tmp_path):
    dataset = load(write_pictures(tmp_path, ["train/a", "train/b", "test"]))
    assert all(name.startswith("train/") for name in names(dataset.train) + names(dataset.test))
    assert "Not used: 6 images" in dataset.notes[0]


def test_imagenets_flat_validation_folder_gets_its_classes_from_the_devkit(tmp_path):
    write_pictures(tmp_path, ["train/n01", "train/n02", "val"], each=3)
    for i, file in enumerate(sorted((tmp_path / "val").iterdir()), start=1):
        file.rename(file.with_name(f"ILSVRC2012_val_{i:08}.JPEG"))
    with pytest.raises(UserError, match=r"ILSVRC2012_devkit_t12\.tar\.gz"):
        load(tmp_path)
    (data := tmp_path / "ILSVRC2012_devkit_t12/data").mkdir(parents=True)
    synsets = np.array([[(1, "n02")], [(2, "n01")]], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(data / "meta.mat", {"synsets": synsets})
    (data / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n2\n1\n")
    unpacked = load(tmp_path)
    assert classes(unpacked, unpacked.test) == ["n02", "n01", "n02"]
    with tarfile.open(tmp_path / "ILSVRC2012_devkit_t12.tar.gz", "w:gz") as archive:
        archive.add(data.parent, data.parent.name)
    shutil.rmtree(data.parent)
    assert load(tmp_path).fingerprint == unpacked.fingerprint


def test_litter_links_and_odd_names_change_nothing(tmp_path):
    clean = write_pictures(tmp_path / "clean", ["a", "b"])
    messy = shutil.copytree(clean, tmp_path / "meine Bilder 写真")
    for old, new in [("00.png", "00 ü.JPG"), ("01.png", "01"), ("02.png", "02\udcff.dat")]:
        (messy / "a" / old).rename(messy / "a" / new)
    write_pictures(messy, [".thumbnails", "a/@eaDir", "__MACOSX/a"], each=1)
    for name in ("._00.png", "Thumbs.db", "desktop.ini", "00.txt"):
        (messy / "b" / name).write_text("litter")
    os.mkfifo(messy / "pipe")
    for name, target in [
        ("a/loop", messy),
        ("0 link", messy / "b"),
        ("up", tmp_path),
        ("self", "self"),
    ]:
        (messy / name).symlink_to(target)
    dataset = load(messy)
    assert (dataset.fingerprint, dataset.skipped) == (load(clean).fingerprint, {})


def test_a_few_unreadable_files_are_listed_and_many_stop_the_run(tmp_path):
    clean = load(write_pictures(tmp_path, ["a", "b"]))
    (tmp_path / "a/cut.png").write_bytes((tmp_path / "a/00.png").read_bytes()[:200])
    (tmp_path / "b/empty.jpg").touch()
    (tmp_path / "b/gone.jpg").symlink_to("nowhere")
    dataset = load(tmp_path)
    assert list(dataset.skipped) == ["a/cut.png", "b/empty.jpg", "b/gone.jpg"]
    assert dataset.fingerprint == clean.fingerprint
    (tmp_path / "b/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")  # and no more
    with pytest.raises(UserError, match=r"4 of the 16 images.* unreadable"):
        load(tmp_path)


def test_a_change_is_noticed_whatever_its_size_and_date(tmp_path):
    file = write_pictures(tmp_path, ["."]) / "x.bmp"
    Image.new("RGB", (9, 9), "red").save(file)
    before, status = load(tmp_path), file.stat()
    Image.new("RGB", (9, 9), "blue").save(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load(tmp_path).fingerprint != before.fingerprint

    # In a run that is under way, a neighbour stands in.
    pictures = before.train.images
    np.testing.assert_array_equal(pictures[6], pictures[0])
    assert pictures.failed == {"x.bmp": "it changed during the run"}
    assert pictures.still_readable().tolist() == [True] * 6 + [False]


def test_large_pictures_are_decoded_once_and_lost_copies_are_made_again(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    Image.linear_gradient("L").resize((1024, 512)).save(tmp_path / "photo.jpg", exif=exif)
    first = load(tmp_path, stored_size=64).train.images[0]
    expected = Image.linear_gradient("L").rotate(-90).resize((64, 128)).convert("RGB")
    np.testing.assert_allclose(np.int32(first), np.int32(expected), atol=4)

    opened, read_file = [], files.read_file
    monkeypatch.setattr(files, "read_file", lambda *how: opened.append(how[0]) or read_file(*how))
    pictures = load(tmp_path, stored_size=64).train.images
    assert pictures[0].tobytes() == first.tobytes()
    assert tmp_path / "photo.jpg" not in opened
    shutil.rmtree(cache_folder() / "images")
    assert pictures[0].tobytes() == first.tobytes()


def test_deep_images_share_one_range(tmp_path):
    for name, value in [("bright", 4000), ("dim", 400)]:
        tifffile.imwrite(tmp_path / f"{name}.tif", np.full((8, 8), value, np.uint16))
    dataset = load(tmp_path)
    assert dataset.reading.ranges == ((0, 4095),)
    assert [dataset.train.images[i][0, 0, 0] for i in (0, 1)] == [249, 25]
    assert load(tmp_path, reading=Reading(ranges=((0, 800),))).train.images[1][0, 0, 0] == 128
