"""Several real processes on loopback, under JAX's distributed runtime."""

import shutil
import signal

import numpy as np
import pytest

import mvmoco_jax
from mvmoco_jax.workdir.workdir import Workdir
from tests.launch.stand_ins import free_port
from tests.support import (
    finish,
    has_logged,
    losses,
    results,
    start,
    wait_for,
)


def start_hosts(*arguments, second=()):
    """Two processes of two devices."""
    place = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{free_port()}", "JAX_NUM_PROCESSES": "2"}
    return [
        start(*arguments, *own, "--distributed", devices=2, env=place | {"JAX_PROCESS_ID": rank})
        for rank, own in (("0", ()), ("1", second))
    ]


def assert_same_scores(actual, expected):
    for scores, wanted in ((actual, expected), (actual["untrained"], expected["untrained"])):
        for name in ("knn_top1", "linear_top1", "effective_rank"):
            assert scores[name] == pytest.approx(wanted[name], abs=0.02), name


def test_two_hosts_of_two_devices_match_one_device(on_two_hosts, finished, tmp_path):
    """Training amplifies rounding, so losses are compared for an epoch, and scores on one state."""
    workdir, output = on_two_hosts
    assert [step for step, _ in losses(workdir)] == list(range(1, 13))
    np.testing.assert_allclose(losses(workdir)[:4], losses(finished[0])[:4], rtol=1e-4)
    assert output.count("4 x cpu on 2 hosts") == output.count("kNN top-1") == 1
    assert len(list((workdir / "tensorboard").iterdir())) == 1
    # Four divides neither the 65 training images nor the 30 test images.
    on_one = mvmoco_jax.evaluate_workdir(shutil.copytree(workdir, tmp_path / "copy"))
    assert_same_scores(results(workdir), on_one)
    assert results(workdir)["devices"] == on_one["devices"] == 4


def test_two_hosts_score_the_checkpoint_of_one(workdir, finished, locally):
    (workdir / "results.json").unlink()
    assert locally("eval", workdir).count("kNN top-1") == 1
    assert_same_scores(results(workdir), results(finished[0]))


def test_two_hosts_stream_on_from_the_checkpoint_of_one(streamed, tmp_path, monkeypatch):
    workdir = shutil.copytree(streamed[0], tmp_path / "run")
    for step in Workdir(workdir).saved_steps()[1:]:
        shutil.rmtree(workdir / f"checkpoints/{step}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # as on new hosts
    _, second = map(finish, start_hosts("--resume", workdir))
    assert "step" not in second
    assert list(workdir.glob("image-index/*.json"))
    np.testing.assert_allclose(losses(workdir), losses(streamed[0]), rtol=1e-4)
    assert_same_scores(results(workdir), results(streamed[0]))


def test_one_host_is_stopped_then_one_dies_and_nothing_is_lost(tiny, on_two_hosts, tmp_path):
    arguments = [*tiny, f"--workdir={tmp_path}", "--heartbeat=10"]
    hosts = start_hosts(*arguments, "--config.checkpoint.every_steps=0")
    wait_for(has_logged(tmp_path, 1), hosts[0])
    hosts[1].terminate()
    outputs = [host.communicate()[0] for host in hosts]
    assert [host.returncode for host in hosts] == [128 + signal.SIGTERM] * 2, outputs
    (step,) = Workdir(tmp_path).saved_steps()
    assert step == losses(tmp_path)[-1][0] < 12
    assert all(f"Saved step {step}. To continue" in output for output in outputs)

    hosts = start_hosts(*arguments)
    wait_for(has_logged(tmp_path, step + 1), hosts[0])
    hosts[1].kill()
    output, _ = hosts[0].communicate(timeout=120)  # a hang ends here
    hosts[1].communicate()
    assert hosts[0].returncode not in (0, 1), output
    assert "Traceback" not in output

    list(map(finish, start_hosts(*arguments)))
    assert losses(tmp_path) == losses(on_two_hosts[0])


def test_a_mistake_on_one_host_is_named_on_all(tiny, tmp_path):
    hosts = start_hosts(
        *tiny, f"--workdir={tmp_path / 'a'}", second=[f"--workdir={tmp_path / 'b'}"]
    )
    for host in hosts:
        assert "The hosts do not share" in host.communicate()[0].splitlines()[-1]
        assert host.returncode == 1
