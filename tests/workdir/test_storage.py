"""The one contract of a disk and a bucket."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from gcsfs import GCSFileSystem
from gcsfs.retry import HttpError

import mvmoco_jax
from mvmoco_jax.cli.commands import main
from mvmoco_jax.errors import Temporary
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import losses, results


@pytest.fixture(params=["disk", "bucket"])
def storage(request, tmp_path):
    root = request.getfixturevalue("bucket") if request.param == "bucket" else tmp_path
    # Neither a longer name nor one that the brackets would match has a part in it.
    others = [Workdir(f"{root}/{name}").storage for name in ("a run [1], too", "a run 1")]
    for other in others:
        other.write("steps/10/d/file", b"theirs")
    yield Workdir(f"{root}/a run [1]/").storage
    assert [other.read("steps/10/d/file") for other in others] == [b"theirs"] * 2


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
    storage.remove("log")
    storage.remove("never there")
    assert storage.names() == ["sub"]


def test_folders(storage):
    large = np.random.default_rng(0).bytes(9 * 2**20)  # uploaded in another way than a small file
    for name, content in (("1", b"one"), ("10", large)):
        with storage.writing(f"steps/{name}") as folder:
            fill(folder, content)
        assert storage.is_complete(f"steps/{name}")
    storage.move("steps/1", "aside/1")
    assert storage.names("steps") == ["10"]
    for name, content in (("aside/1", b"one"), ("steps/10", large)):
        with storage.reading(name) as folder:
            assert (folder / "d/file").read_bytes() == content
    storage.remove("steps/10")
    assert storage.names("steps") == []


def test_a_run_moves_to_a_bucket_past_a_cut_off_and_a_damaged_save(
    workdir, finished, bucket, tmp_path, monkeypatch
):
    (workdir / "checkpoints/12/commit_success.txt").unlink()
    (workdir / "checkpoints/10/default/manifest.ocdbt").write_bytes(b"rot")
    remote = Workdir(f"{bucket}/run")
    for file in workdir.rglob("*"):
        if file.is_file() and file.name != "results.json":
            remote.storage.write(file.relative_to(workdir).as_posix(), file.read_bytes())
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--resume", str(remote)]) == 0
    assert (losses(remote), remote.results()) == (losses(finished[0]), results(finished[0]))
    assert remote.saved_steps() == [8, 10, 12]
    (aside,) = remote.storage.names("damaged")
    assert remote.storage.read(f"damaged/{aside}/default/manifest.ocdbt") == b"rot"
    images = np.full((1, 16, 16, 3), 99, np.uint8)
    here, there = (mvmoco_jax.load_encoder(str(place))(images) for place in (finished[0], remote))
    np.testing.assert_array_equal(here, there)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run"]


def test_an_upload_that_is_cut_off_leaves_no_checkpoint(bucket, monkeypatch):
    workdir = Workdir(f"{bucket}/run")

    def write(name, content, usual=workdir.storage.write):
        usual(name, content)
        raise ConnectionError

    monkeypatch.setattr(workdir.storage, "write", write)
    with pytest.raises(ConnectionError), workdir.storage.writing("checkpoints/1") as folder:  # noqa: PT012
        fill(folder, b"one")
        (folder / "commit_success.txt").touch()
    assert (workdir.storage.names("checkpoints"), workdir.saved_steps()) == (["1"], [])


def test_a_refused_request_is_not_taken_for_an_empty_workdir(monkeypatch):
    class Forbidding(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        for question in (Workdir.saved_steps, Workdir.metrics, Workdir.holds_run):
            with pytest.raises(mvmoco_jax.UserError, match="Cannot use"):
                question(Workdir("gs://bucket/run"))
        server.shutdown()


def test_a_short_outage_is_waited_out_and_a_long_one_is_nobodys_mistake(bucket, monkeypatch):
    workdir, failures = Workdir(f"{bucket}/run"), []
    workdir.write("file", b"before")

    async def call(*arguments, usual=GCSFileSystem._call, **options):
        if failures:  # as when the client's own tries are used up
            raise HttpError({"code": failures.pop()})
        return await usual(*arguments, **options)

    monkeypatch.setattr(GCSFileSystem, "_call", call)
    failures += [503, 429]
    workdir.write("file", b"after")
    assert (workdir.storage.read("file"), failures) == (b"after", [])
    monkeypatch.setattr("mvmoco_jax.workdir.storage._OUTAGE_SECONDS", 0)
    failures += [503] * 100
    with pytest.raises(Temporary, match="Cannot reach"):
        workdir.write("file", b"never")
    assert main(["train", "--resume", str(workdir)]) == 75


def test_a_large_file_passes_a_link_that_drops_long_requests(bucket, monkeypatch):
    async def call(*arguments, usual=GCSFileSystem._call, data=None, **options):
        if len(data.getvalue() if hasattr(data, "getvalue") else data or b"") > 2**22:
            raise HttpError({"code": 408})
        return await usual(*arguments, data=data, **options)

    monkeypatch.setattr(GCSFileSystem, "_call", call)
    storage, content = Workdir(f"{bucket}/run").storage, np.random.default_rng(0).bytes(10**7)
    storage.write("large", content)
    assert storage.read("large") == content


def test_a_missing_bucket_is_named(tiny, bucket, refusal):
    assert f"Cannot use {bucket}-not/run" in refusal("train", *tiny, f"--workdir={bucket}-not/run")
