"""The first reading of a folder, shared among hosts and kept with the run."""

import json
import shutil

import numpy as np
import pytest

from mvmoco_jax.cache import cache_folder
from mvmoco_jax.data.sources import image_index
from mvmoco_jax.data.sources.files import Files
from mvmoco_jax.distributed import hosts
from mvmoco_jax.workdir.image_index import WorkdirIndex
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import write_pictures
from tests.support.files import load


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(image_index, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("mvmoco_jax.data.threads._IN_FLIGHT", 1)
    return write_pictures(tmp_path / "pictures", ["."], each=10)


@pytest.fixture
def new_host(pictures, tmp_path, monkeypatch):
    """Reads them with an empty cache, for so many files. Gives the set and the files decoded."""

    def read(rank, dies_after=None, usual=Files.decoded):
        decoded = []

        def watched(files, index, *rest):
            if len(decoded) == dies_after:
                raise KeyboardInterrupt
            decoded.append(index)
            return usual(files, index, *rest)

        shutil.rmtree(cache_folder(), ignore_errors=True)
        with monkeypatch.context() as patch:
            patch.setattr(Files, "decoded", watched)
            patch.setattr(hosts, "count", lambda: 2)
            patch.setattr(hosts, "rank", lambda: rank)
            shared = WorkdirIndex.where_useful(Workdir(tmp_path / "run"), str(pictures))
            try:
                return load(pictures, stored_size=16, shared=shared), decoded
            except KeyboardInterrupt:
                return None, decoded

    return read


def test_no_host_reads_what_another_has_and_all_get_the_same_images(pictures, new_host):
    assert new_host(1, dies_after=3) == (None, [5, 6, 7])
    assert new_host(0)[1] == [0, 1, 2, 3, 4, 8, 9]
    shared, decoded = new_host(1)
    assert decoded == []
    pixels = [shared.train.images[i] for i in range(10)]
    shutil.rmtree(cache_folder())
    alone = load(pictures, stored_size=16)
    assert shared.fingerprint == alone.fingerprint
    np.testing.assert_equal(pixels, [alone.train.images[i] for i in range(10)])


def test_a_changed_file_and_a_damaged_or_forged_row_are_read_again(pictures, new_host, tmp_path):
    new_host(0)
    parts = {next(iter(json.loads(p.read_text()))): p for p in tmp_path.glob("run/*/*.json")}
    shutil.copy(pictures / "09.png", pictures / "01.png")
    parts["02.png"].write_text("{")
    rows = json.loads(parts["03.png"].read_text())
    rows["03.png"][2] = "../../elsewhere"
    parts["03.png"].write_text(json.dumps(rows))
    assert new_host(0)[1] == [1, 2, 3]


def test_another_runs_workdir_and_a_lone_hosts_get_no_index(workdir, tmp_path, monkeypatch):
    assert WorkdirIndex.where_useful(Workdir(tmp_path / "new"), "pictures") is None
    monkeypatch.setattr(hosts, "count", lambda: 2)
    assert WorkdirIndex.where_useful(Workdir(workdir), "other pictures") is None
    (workdir / "config.json").unlink()
    assert WorkdirIndex.where_useful(Workdir(workdir), "pictures") is None
