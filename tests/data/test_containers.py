"""Zip files, WebDataset shards and parquet files, against the folder that they were made of."""

import io
import json
import pickle
import shutil
import tarfile

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from mvmoco_jax import UserError
from mvmoco_jax.cache import cache_folder
from mvmoco_jax.data.dataset import ReadOptions
from mvmoco_jax.data.sources import every_image
from mvmoco_jax.data.sources.containers import parquet
from tests.support import write_pictures
from tests.support.files import classes, load, names

KINDS = ["cat", "dog"]


@pytest.fixture
def folder(tmp_path):
    return write_pictures(tmp_path / "pets", [f"{s}/{k}" for s in ("train", "test") for k in KINDS])


def samples(folder, split):
    files = sorted(folder.glob(f"{split}/*/*.png"))
    return [(file.read_bytes(), KINDS.index(file.parent.name)) for file in files]


def one_zip(folder, out):
    (folder / "__MACOSX").mkdir()
    (folder / "__MACOSX/._00.png").write_bytes(b"litter")
    return shutil.make_archive(out / "pets", "zip", folder.parent, folder.name)


def two_zips(folder, out):
    for split in ("train", "test"):
        shutil.make_archive(out / split, "zip", folder / split)
    return out


def one_tar(folder, out):
    return shutil.make_archive(out / "pets", "tar", folder)


def shards(folder, out):
    for split in ("train", "test"):
        for i, (content, label) in enumerate(samples(folder, split)):
            with tarfile.open(out / f"pets-{split}-{i // 5:04}.tar", "a") as shard:
                for ending, data in (("png", content), ("cls", KINDS[label].encode())):
                    member = tarfile.TarInfo(f"{i:04}.{ending}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))
    pq.write_table(pa.table({"url": ["of each sample"]}), out / "0000.parquet")
    return out


def hub(folder, out):
    (out / "data").mkdir()
    Image.new("RGB", (9, 9)).save(out / "banner.png")
    features = {"image": {"_type": "Image"}, "kind": {"names": KINDS, "_type": "ClassLabel"}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    for split in ("train", "test"):
        rows = [{"image": {"bytes": x, "path": None}, "kind": y} for x, y in samples(folder, split)]
        for i, part in enumerate((rows[:7], rows[7:])):
            table = pa.Table.from_pylist(part).replace_schema_metadata(about)
            pq.write_table(table, out / f"data/{split}-{i:05}-of-00002.parquet", row_group_size=5)
    return out


def contents(dataset):
    return [
        (classes(dataset, split), [split.images[i].tobytes() for i in reversed(range(12))])
        for split in (dataset.train, dataset.test)
    ]


@pytest.mark.parametrize("pack", [one_zip, two_zips, one_tar, shards, hub])
@pytest.mark.parametrize("size", [16, 256])
def test_a_container_gives_what_its_folder_does(folder, tmp_path_factory, pack, size):
    expected = load(folder, stored_size=size)
    path = pack(folder, tmp_path_factory.mktemp("packed"))
    for _ in range(2):  # the second time from the cache
        dataset = load(path, stored_size=size)
        assert (contents(dataset), dataset.skipped) == (contents(expected), {})
        assert dataset.fingerprint == expected.fingerprint
    assert contents(pickle.loads(cloudpickle.dumps(dataset))) == contents(expected)  # for workers


def test_parquet_beyond_the_memory_bound_gives_the_same(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(parquet, "MAX_KEPT_BYTES", 1)
    monkeypatch.setattr(parquet, "_MOST_ROWS", 2)
    (tmp_path / "hub").mkdir()
    dataset, expected = load(hub(folder, tmp_path / "hub")), contents(load(folder))
    assert contents(dataset) == expected
    assert len(list(cache_folder().rglob("*.file"))) == 24
    shutil.rmtree(cache_folder())
    assert contents(dataset) == expected
    assert names(dataset.test)[-1] == "test/11"


def test_a_split_of_another_name_keeps_it_and_does_not_train(folder, tmp_path):
    (out := tmp_path / "hub").mkdir()
    shutil.copy(
        hub(folder, out) / "data/test-00000-of-00002.parquet", out / "data/hard-0-of-1.parquet"
    )
    assert len(load(out).train.images) == 12
    (images,) = every_image(str(out), "", ReadOptions(), np.asarray)
    assert {images.name(i).partition("/")[0] for i in images.ids} == {"train", "test", "hard"}


def test_a_parquet_files_columns_can_be_named(folder, tmp_path):
    images, labels = zip(*samples(folder, "train"), strict=True)
    columns = {"left": images, "right": images[::-1], "class": labels, "category": [-1, 3] * 6}
    pq.write_table(pa.table(columns), path := tmp_path / "pairs.parquet")
    with pytest.raises(UserError, match=r"image_column=left or data\.image_column=right"):
        load(path)
    with pytest.raises(UserError, match=r"label_column=class or data\.label_column=category"):
        load(path, image_column="right")
    dataset = load(path, image_column="right", label_column="class")
    assert dataset.classes == ["0", "1"]
    np.testing.assert_array_equal(dataset.train.images[0], Image.open(io.BytesIO(images[-1])))


def test_a_sound_file_that_is_not_read_is_never_called_damaged(folder, tmp_path):
    (tmp_path / "scans.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    (tmp_path / "dicom").mkdir()
    (tmp_path / "dicom/1.dcm").write_bytes(bytes(128) + b"DICM")
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "words.parquet")
    np.save(tmp_path / "objects.npy", np.array([None]))
    shutil.make_archive(tmp_path / "pets", "gztar", folder)
    for name, message in {
        "scans.h5": r"\.h5 file, which is not read",
        "dicom": r"kinds that are not read \(\.dcm\)",
        "words.parquet": "no column of images; it has text",
        "objects.npy": "Python objects",
        "pets.tar.gz": "has to be unpacked",
    }.items():
        with pytest.raises(UserError, match=message) as refusal:
            load(tmp_path / name)
        assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("pack", [one_zip, one_tar, hub])
def test_a_container_that_is_cut_short_is_named(folder, tmp_path_factory, pack):
    pack(folder, out := tmp_path_factory.mktemp("packed"))
    file = max(out.rglob("*.*"), key=lambda path: path.stat().st_size)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2 + 100])
    with pytest.raises(UserError, match=f"{file.name} is cut short"):
        load(out)
