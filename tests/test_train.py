"""Whole runs of the real command."""

import json
import math
import os
import pty
import re
import shutil
import signal
import struct
import time

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import mvmoco_jax
from mvmoco_jax.cli import main
from mvmoco_jax.runtime.checkpoints import saved_steps
from mvmoco_jax.runtime.workdir import Workdir
from tests.support import configured, finish, flags, metrics, results, start


def losses(workdir):
    return [(row["step"], row["loss"]) for row in metrics(workdir)]


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


def has_logged(workdir, step):
    log = workdir / "metrics.jsonl"
    return lambda: log.exists() and f'"step": {step},' in log.read_text()


def test_a_person_can_follow_the_run(finished):
    workdir, output = finished
    lines, scores = output.splitlines(), results(workdir)
    for fact in ("mvmoco", "resnet10", "CIFAR-10", "65 images", "1 x ", "float"):
        assert fact in lines[0]
    assert "\x1b" not in output
    assert any("step 12/12" in line and "images/s" in line and "left" in line for line in lines)
    assert any(line.startswith("epoch 2/3  kNN") for line in lines)
    trained, untrained = scores["knn_top1"], scores["untrained"]["knn_top1"]
    row = next(line for line in lines if line.startswith("kNN top-1"))
    assert row.split()[2:] == [f"{trained:.1f}", f"{untrained:.1f}", f"{trained - untrained:+.1f}"]


def test_the_workdir_holds_what_the_manual_says(finished):
    workdir, _ = finished
    rows, scores = metrics(workdir), results(workdir)
    assert [row["step"] for row in rows] == list(range(1, 13))
    assert [row["step"] for row in rows if "effective_rank" in row and "knn_top1" in row] == [4, 8]
    assert all(0 <= row["own_key_top1"] <= 100 and 0 < row["key_spread"] <= 1 for row in rows)
    assert (rows[0]["learning_rate"], rows[6]["learning_rate"]) == pytest.approx((0.02, 0.01))
    assert (scores["step"], scores["devices"], scores["collapsed"]) == (12, 1, False)
    assert min(scores["linear_top1"], scores["untrained"]["linear_top1"]) > 60  # chance is 33
    assert saved_steps(Workdir(workdir)) == [8, 10, 12]
    stored = json.loads((workdir / "config.json").read_text())
    assert stored["format_version"] == 1
    assert stored["config"]["model"]["width"] == 4
    assert {"jax", "flax", "optax"} <= stored["versions"].keys()


def test_tensorboard_has_the_same_losses(finished):
    workdir, _ = finished
    (file,) = (workdir / "tensorboard").iterdir()
    content, logged = file.read_bytes(), []
    while content:  # records of a length, its checksum, an event, and its checksum
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        logged += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "loss"]
    assert logged == losses(workdir)


def test_killed_at_any_moment_it_logs_the_losses_of_a_run_left_alone(tiny, finished, tmp_path):
    moments = [
        (tmp_path / "config.json").exists,  # before the first step
        lambda: any(tmp_path.glob("checkpoints/4.*")) or has_logged(tmp_path, 5)(),  # in a save
        has_logged(tmp_path, 9),  # between saves
        (tmp_path / "checkpoints/12").exists,  # before the evaluation
    ]
    for moment in moments:
        process = start(*tiny, f"--workdir={tmp_path}")
        wait_for(moment, process)
        process.kill()
        process.communicate()
    assert "Resuming from step 12" in finish(start(*tiny, f"--workdir={tmp_path}"))
    assert losses(tmp_path) == losses(finished[0])
    assert results(tmp_path) == results(finished[0])


def test_ctrl_c_on_a_terminal_saves_the_step_in_hand(tiny, finished, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    options = [f"--workdir={tmp_path}", "--config.checkpoint.every_steps=0"]
    process = start(*tiny, *options, stdout=terminal)
    os.close(terminal)
    wait_for(has_logged(tmp_path, 2), process)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    shown = ""
    while "--resume" not in shown:
        shown += os.read(screen, 2**16).decode(errors="replace")
    os.close(screen)
    assert "━" in shown
    assert "Traceback" not in shown
    assert saved_steps(Workdir(tmp_path)) == [losses(tmp_path)[-1][0]]
    finish(start("--resume", tmp_path))
    assert losses(tmp_path) == losses(finished[0])


def test_a_profile_holds_the_chosen_steps_and_changes_nothing(workdir, finished):
    for step in ("10", "12"):
        shutil.rmtree(workdir / "checkpoints" / step)
    chosen = {"profile.after_step": 9, "profile.steps": 2}
    assert "Wrote a profiler trace" in finish(start("--resume", workdir, *flags(chosen)))
    (file,) = workdir.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    assert [dict(e.stats)["step_num"] for e in events if e.name == "train"] == [10, 11]
    assert losses(workdir) == losses(finished[0])


def test_nothing_compiles_twice_and_a_second_start_finds_it_cached(tiny, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    first, second = (finish(start(*tiny, f"--workdir={tmp_path / run}")) for run in "ab")
    # The log gives a program's arguments, which do not tell one `zeros` from another.
    programs = re.findall(r"Compiling (jit\((?!broadcast_in_dim).*)", first)
    assert sum(program.startswith("jit(repeat)") for program in programs) == 1
    assert len(set(programs)) == len(programs)
    hit = "cache hit for 'jit_repeat'"
    assert (hit in first, hit in second) == (False, True)
    assert any((tmp_path / "mvmoco/compiled").iterdir())
    assert losses(tmp_path / "a") == losses(tmp_path / "b")


def test_four_devices_agree_with_one(tiny, finished, workdir, tmp_path):
    """Training amplifies rounding, so each comparison starts from one state and lasts an epoch."""
    expected = losses(finished[0])
    finish(start(*tiny, f"--workdir={tmp_path / 'four'}", devices=4))
    np.testing.assert_allclose(losses(tmp_path / "four")[:4], expected[:4], rtol=1e-4)

    for step in ("10", "12"):
        shutil.rmtree(workdir / "checkpoints" / step)
    finish(start("--resume", workdir, devices=4))
    np.testing.assert_allclose(losses(workdir)[8:], expected[8:], rtol=1e-4)
    four, one = results(workdir), results(finished[0])
    assert four["effective_rank"] == pytest.approx(one["effective_rank"], abs=0.02)
    assert four["untrained"] == pytest.approx(one["untrained"], abs=0.02)
    # On however many devices it is scored, the file says how many trained.
    assert mvmoco_jax.evaluate_workdir(workdir)["devices"] == four["devices"] == 4


@pytest.mark.usefixtures("quick_compile")
def test_a_loss_that_is_not_finite_stops_the_run(tiny, tmp_path, refusal):
    options = ["--config.optimizer.learning_rate=1e30", "--config.checkpoint.every_steps=5"]
    assert "loss is not finite at step 2" in refusal(
        "train", *tiny, *options, "--workdir", tmp_path
    )
    assert [math.isfinite(loss) for _, loss in losses(tmp_path)] == [True]
    assert saved_steps(Workdir(tmp_path)) == []


@pytest.mark.usefixtures("quick_compile")
def test_a_collapse_is_reported_and_is_no_error(tiny, tmp_path, capsys):
    options = ["--config.optimizer.weight_decay=50", "--config.optimizer.momentum=0"]
    assert main(["train", *tiny, *options, f"--workdir={tmp_path}"]) == 0
    assert "collapsed" in capsys.readouterr().out.splitlines()[-1]
    assert results(tmp_path)["collapsed"] is True


def test_training_from_python_learns_the_digits(tmp_path):
    fields = {"epochs": 8, "model.width": 8}
    scores = mvmoco_jax.train(configured("quickstart:moco_v3", fields), tmp_path)
    assert scores == results(tmp_path)
    assert scores["knn_top1"] >= scores["untrained"]["knn_top1"] + 3
