import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.data.sources.cifar import LAYOUTS
from mvmoco_jax.data.statistics import mean_and_deviation
from tests.support import SHARED, pack, write_cifar


def load(path, name="cifar10"):
    return load_dataset(str(path), name)


@pytest.mark.parametrize(
    ("folder", "classes", "train", "test"),
    [("cifar-10-batches-bin", 10, 10_000, 2_000), ("cifar-100-binary", 100, 4_000, 1_000)],
)
@pytest.mark.shared
def test_real_subsets(folder, classes, train, test):
    dataset = load(SHARED / f"data/{folder}")
    assert dataset.train.images.array.shape == (train, 32, 32, 3)
    assert np.bincount(dataset.train.labels).tolist() == [train // classes] * classes
    assert np.bincount(dataset.test.labels).tolist() == [test // classes] * classes


@pytest.mark.shared
def test_real_statistics_are_the_published_ones():
    mean, std = mean_and_deviation(load(SHARED / "data/cifar-10-batches-bin"))
    np.testing.assert_allclose(mean, (0.4914, 0.4822, 0.4465), atol=0.004)
    np.testing.assert_allclose(std, (0.2470, 0.2435, 0.2616), atol=0.004)


def test_a_record_is_labels_then_planes_of_rows(tmp_path):
    folder = write_cifar(tmp_path, "cifar100")
    record = bytearray(2 + 3072)
    record[0], record[1], record[2 + 1024 + 5 * 32 + 9] = 19, 99, 200
    (folder / "test.bin").write_bytes(record)
    images, labels = load(folder).test
    assert labels.tolist() == [99]
    assert np.argwhere(images.array).tolist() == [[0, 5, 9, 1]]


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


@pytest.mark.parametrize(("name", "protocol"), [("cifar10", 2), ("cifar10", 5), ("cifar100", 4)])
def test_the_python_layout_gives_the_same_data(tmp_path, name, protocol):
    binary, layout = write_cifar(tmp_path / "binary", name), LAYOUTS[name]
    folder = tmp_path / "torchvision" / layout.python_folder
    folder.mkdir(parents=True)
    for file in layout.files:
        records = np.fromfile(binary / file, np.uint8).reshape(-1, layout.label_bytes + 3072)
        labels = b"labels" if name == "cifar10" else b"fine_labels"
        batch = {b"data": records[:, -3072:].copy(), labels: records[:, -3073].tolist()}
        (folder / file.removesuffix(".bin")).write_bytes(pickle.dumps(batch, protocol))
    assert load(folder.parent).fingerprint == load(binary).fingerprint


def test_python_2s_pickles_are_read(tmp_path):
    """The official files hold their keys and pixels as Python 2's `str`."""
    pixels = bytes(range(256)) * 12
    unset = b"J\xff\xff\xff\xff" * 2
    dtype = b"cnumpy\ndtype\n(U\x02u1K\x00K\x01tR(K\x03U\x01|NNN" + unset + b"K\x00tb"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    array = empty + b"(K\x01K\x01M\x00\x0c\x86" + dtype + b"\x89T\x00\x0c\0\0" + pixels + b"tb"
    batch = b"\x80\x02}(U\x04data" + array + b"U\x0bfine_labels]K\x07au."
    for file in ("train", "test"):
        (tmp_path / file).write_bytes(batch)
    images, labels = load(tmp_path).train
    assert (images.array.transpose(0, 3, 1, 2).tobytes(), labels.tolist()) == (pixels, [7])


def test_a_pickles_code_is_not_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for file in ("train", "test"):
        (tmp_path / file).write_bytes(pickle.dumps({b"data": Maker(), b"labels": [0]}))
    with pytest.raises(UserError, match="no batch of CIFAR-100"):
        load(tmp_path)
    assert not (tmp_path / "made").exists()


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
    with pytest.raises(UserError, match=r"no images, and no CIFAR.*JPEG"):
        load(tmp_path)
