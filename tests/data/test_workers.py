"""The streaming loader's worker processes."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from mvmoco_jax.data.loaders import workers
from mvmoco_jax.data.loaders.streaming import StreamingLoader
from mvmoco_jax.distributed.mesh import Devices
from tests.data.test_streaming import PICTURES, VIEWS, batches
from tests.support import ROOT, write_pictures
from tests.support.files import load

pytestmark = pytest.mark.skipif(not workers.SHARED_MEMORY.is_dir(), reason="it needs /dev/shm")

# As users write them: it has no guard, so a worker must not run it again.
SCRIPT = """
import os, signal, sys
from mvmoco_jax.data.loaders.workers import read_ahead

signal.signal(signal.SIGTERM, lambda *_: None)
readers = read_ahead(lambda number: os.getpid(), range(10**6), workers=8, processes=2)
for _ in range(2):
    print(*sorted({next(readers) for _ in range(200)}), flush=True)
    sys.stdin.readline()
"""


def test_processes_give_the_batches_of_threads_and_report_lost_files(tmp_path):
    pictures = load(write_pictures(tmp_path / "pets", ["."], each=40)).train.images
    (tmp_path / "pets" / pictures.name(3)).unlink()
    given = {}
    for name, count in (("threads", 2), ("processes", 8)):
        images, steps = replace(pictures, failed={}), range(1, 6)
        arguments = images, 20, 0, count, Devices().split, range(20), VIEWS, steps
        with closing(StreamingLoader(*arguments)) as loader:
            given[name] = [np.asarray(x) for s in steps for x in loader.feed(s).views]
        assert list(images.failed) == [pictures.name(3)]
    np.testing.assert_equal(given["processes"], given["threads"])


def test_only_a_portable_set_is_read_in_other_processes():
    own = os.getpid()
    telling = replace(PICTURES, read=lambda i: np.full((9, 9, 3), os.getpid() != own, np.uint8))
    for is_portable in (False, True):
        (batch,) = batches(range(1), workers=8, pictures=replace(telling, is_portable=is_portable))
        assert np.all(np.array(batch.views[0]) == is_portable)


def test_processes_need_many_workers_and_shared_memory():
    room = shutil.disk_usage(workers.SHARED_MEMORY).free
    assert [workers.process_count(count, 1000, 1) for count in (2, 7, 8, 96)] == [0, 0, 2, 24]
    assert workers.process_count(8, room // 8, 1) == workers.process_count(8, 1000, room) == 0


def test_workers_outlast_a_signal_to_the_whole_job_but_not_their_run(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options = {"env": os.environ | {"PYTHONPATH": str(ROOT)}, "start_new_session": True}
    with subprocess.Popen([sys.executable, script], **pipes, **options) as run:
        try:
            before = run.stdout.readline()
            children = [psutil.Process(int(pid)) for pid in before.split()]
            assert [child.ppid() for child in children] == [run.pid] * 2
            os.killpg(run.pid, signal.SIGTERM)
            print(file=run.stdin, flush=True)
            assert run.stdout.readline() == before
        finally:
            run.kill()
        assert run.communicate(timeout=60)[0] == ""  # which waits for all that share its output
