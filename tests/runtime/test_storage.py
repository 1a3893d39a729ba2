"""The one contract of a disk and a bucket."""

import numpy as np
import pytest

import mvmoco_jax
from mvmoco_jax.cli import main
from mvmoco_jax.runtime.checkpoints import saved_steps
from mvmoco_jax.runtime.workdir import Workdir
from tests.support import losses, results


@pytest.fixture(params=["disk", "bucket"])
def storage(request, tmp_path):
    root = request.getfixturevalue("bucket") if request.param == "bucket" else tmp_path
    Workdir(f"{root}/a run, too").storage.write("theirs", b"")
    return Workdir(f"{root}/a run/").storage


def fill(folder, content):
    (folder / "d").mkdir(parents=True)
    (folder / "d/file").write_bytes(content)


def test_files(storage):
    assert (storage.names(), storage.read("log")) == ([], None)
    storage.write("log", b"old")
    storage.write("log", b"a")
    storage.append("log", b"b")
    storage.append("sub/log", b"c")
    assert (storage.names(), storage.names("sub")) == (["log", "sub"], ["log"])
    assert (storage.read("log"), storage.read("sub/log")) == (b"ab", b"c")


def test_folders_are_whole_or_absent(storage):
    large = np.random.default_rng(0).bytes(9 * 2**20)  # uploaded in another way than a small file
    for name, content in (("1", b"one"), ("10", large)):
        with storage.writing_folder(f"steps/{name}") as folder:
            fill(folder, content)
            assert name not in storage.whole_folders("steps")
    storage.move_folder("steps/1", "aside/1")
    assert storage.whole_folders("steps") == storage.names("steps") == ["10"]
    for name, content in (("aside/1", b"one"), ("steps/10", large)):
        with storage.reading_folder(name) as folder:
            assert (folder / "d/file").read_bytes() == content
    storage.remove_folder("steps/10")
    assert storage.names("steps") == []


def test_a_run_moves_to_a_bucket_past_a_cut_off_and_a_damaged_save(
    workdir, finished, bucket, tmp_path, monkeypatch
):
    (workdir / "checkpoints/12/commit_success.txt").unlink()
    (workdir / "checkpoints/10/manifest.ocdbt").write_bytes(b"rot")
    remote = Workdir(f"{bucket}/run")
    for file in workdir.rglob("*"):
        if file.is_file() and file.name != "results.json":
            remote.storage.write(file.relative_to(workdir).as_posix(), file.read_bytes())
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--resume", str(remote)]) == 0
    assert (losses(remote), remote.results()) == (losses(finished[0]), results(finished[0]))
    assert saved_steps(remote) == [8, 10, 12]
    (aside,) = remote.storage.names("damaged")
    assert remote.storage.read(f"damaged/{aside}/manifest.ocdbt") == b"rot"
    images = np.full((1, 16, 16, 3), 99, np.uint8)
    here, there = (mvmoco_jax.load_encoder(str(place))(images) for place in (finished[0], remote))
    np.testing.assert_array_equal(here, there)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run"]


def test_a_missing_bucket_is_named(tiny, bucket, refusal):
    assert f"Cannot use {bucket}-not/run" in refusal("train", *tiny, f"--workdir={bucket}-not/run")
