import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.data.cifar import LAYOUTS
from mvmoco_jax.data.sources import load_dataset
from tests.support import pack, shared, write_cifar


def load(path, name="cifar10"):
    return load_dataset(str(path), name)


@pytest.mark.parametrize(
    ("folder", "classes", "train", "test"),
    [("cifar-10-batches-bin", 10, 10_000, 2_000), ("cifar-100-binary", 100, 4_000, 1_000)],
)
def test_real_subsets(folder, classes, train, test):
    dataset = load(shared(f"data/{folder}"))
    assert dataset.train.images.shape == (train, 32, 32, 3)
    assert np.bincount(dataset.train.labels).tolist() == [train // classes] * classes
    assert np.bincount(dataset.test.labels).tolist() == [test // classes] * classes


def test_real_statistics_are_the_published_ones():
    mean, std = load(shared("data/cifar-10-batches-bin")).statistics()
    np.testing.assert_allclose(mean, (0.4914, 0.4822, 0.4465), atol=0.004)
    np.testing.assert_allclose(std, (0.2470, 0.2435, 0.2616), atol=0.004)


def test_a_record_is_labels_then_planes_of_rows(tmp_path):
    folder = write_cifar(tmp_path, "cifar100")
    record = bytearray(2 + 3072)
    record[0], record[1], record[2 + 1024 + 5 * 32 + 9] = 19, 99, 200
    (folder / "test.bin").write_bytes(record)
    images, labels = load(folder).test
    assert labels.tolist() == [99]
    assert np.argwhere(images).tolist() == [[0, 5, 9, 1]]


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_form_gives_the_same_data(tmp_path, monkeypatch, name):
    folder = write_cifar(tmp_path / "parent", name)
    (folder / "._test.bin").write_bytes(b"macOS litter")
    archive = pack(folder, tmp_path / "downloads" / LAYOUTS[name].archive)
    with tarfile.open(tmp_path / "unzipped.tar", "w") as plain:
        plain.add(folder, ".")
    renamed = shutil.copytree(folder, tmp_path / "meine Bilder ü")
    monkeypatch.setenv("HOME", str(tmp_path))
    forms = [folder.parent, archive, archive.parent, tmp_path / "unzipped.tar", renamed, "~/parent"]
    assert {load(form).fingerprint for form in forms} == {load(folder).fingerprint}


def test_the_name_chooses_only_between_two_sets_in_one_folder(tmp_path):
    ten = write_cifar(tmp_path, "cifar10")
    write_cifar(tmp_path, "cifar100")
    assert load(tmp_path, "cifar100").name == "CIFAR-100"
    assert load(tmp_path, "cifar10").name == "CIFAR-10"
    assert load(ten, "cifar100").name == "CIFAR-10"
    with pytest.raises(UserError, match="both"):
        load(tmp_path, "digits")


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (rewrite(lambda content: content[:-1]), "data_batch_3.bin is cut short"),
        (rewrite(lambda content: b""), "data_batch_3.bin is cut short"),
        (rewrite(lambda content: b"\x0a" + content[1:]), "data_batch_3.bin is damaged"),
        (Path.unlink, "lacks data_batch_3.bin"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    damage(write_cifar(tmp_path) / "data_batch_3.bin")
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:-8] + bytes(4) + content[-4:],  # only the checksum is wrong
        lambda content: b"<html>Not found</html>",
    ],
)
def test_a_damaged_archive_is_named(tmp_path, change):
    archive = pack(write_cifar(tmp_path), tmp_path / "mine.tar.gz")
    rewrite(change)(archive)
    with pytest.raises(UserError, match=r"mine\.tar\.gz is cut short"):
        load(archive)


def test_a_folder_of_something_else_says_what_is_wanted(tmp_path):
    with pytest.raises(UserError, match=r"no CIFAR.*cifar-10-binary\.tar\.gz"):
        load(tmp_path)
