"""Whole runs of the real command."""

import json
import math
import re
import shutil
import struct

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

import mvmoco_jax
from mvmoco_jax.cli.commands import main
from mvmoco_jax.monitoring import tensorboard
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import (
    configured,
    finish,
    flags,
    losses,
    metrics,
    results,
    start,
)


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
    low, high = results(finished[0])["gain_intervals"]["knn_top1"]
    shown = f"{trained:.1f} {untrained:.1f} {trained - untrained:+.1f} {low:+.1f} to {high:+.1f}"
    assert row.split()[2:] == shown.split()


def test_the_workdir_holds_what_the_manual_says(finished):
    workdir, _ = finished
    rows, scores = metrics(workdir), results(workdir)
    assert [row["step"] for row in rows] == list(range(1, 13))
    assert [row["step"] for row in rows if "effective_rank" in row and "knn_top1" in row] == [4, 8]
    assert all(0 <= row["own_key_top1"] <= 100 and 0 < row["key_spread"] <= 1 for row in rows)
    assert (rows[0]["learning_rate"], rows[6]["learning_rate"]) == pytest.approx((0.02, 0.01))
    assert (scores["step"], scores["devices"], scores["collapsed"]) == (12, 1, False)
    assert min(scores["linear_top1"], scores["untrained"]["linear_top1"]) > 60  # chance is 33
    assert Workdir(workdir).saved_steps() == [8, 10, 12]
    stored = json.loads((workdir / "config.json").read_text())
    assert stored["format_version"] == 2
    assert stored["config"]["model"]["width"] == 4
    assert {"jax", "flax", "optax"} <= stored["versions"].keys()


def test_tensorboard_has_the_same_losses(finished):
    workdir, _ = finished
    (file,) = (workdir / "tensorboard").iterdir()
    version, restart, *logged = read_events(file.read_bytes())
    assert (version.file_version, restart.step) == ("brain.Event:2", 1)
    assert restart.session_log.status == SessionLog.START
    values = [(event.step, value) for event in logged for value in event.summary.value]
    assert [(step, v.simple_value) for step, v in values if v.tag == "loss"] == losses(workdir)
    assert read_events(tensorboard.scalars(2**31 - 1, {"loss": 1.0}))[0].step == 2**31 - 1


def read_events(content):
    """Records of a length, its checksum, an event, and its checksum."""
    if not content:
        return []
    length, length_sum = struct.unpack_from("<QI", content)
    event, event_sum = struct.unpack_from(f"<{length}sI", content, 12)
    assert (length_sum, event_sum) == (masked_crc32c(content[:8]), masked_crc32c(event))
    return [Event.FromString(event), *read_events(content[16 + length :])]


def test_a_profile_holds_the_chosen_steps_and_changes_nothing(workdir, finished, capsys):
    for step in ("10", "12"):
        shutil.rmtree(workdir / "checkpoints" / step)
    chosen = {"profile.after_step": 9, "profile.steps": 2}
    assert main(["train", "--resume", str(workdir), *flags(chosen)]) == 0
    assert "Wrote a profiler trace" in capsys.readouterr().out
    (file,) = workdir.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    assert [dict(e.stats)["step_num"] for e in events if e.name == "train"] == [10, 11]
    assert losses(workdir) == losses(finished[0])


def test_nothing_compiles_twice_and_a_second_start_finds_it_cached(tiny, finished, tmp_path):
    output = finish(start(*tiny, f"--workdir={tmp_path}", env={"JAX_LOG_COMPILES": "1"}))
    # The log gives a program's arguments, which do not tell one `zeros` from another.
    programs = re.findall(r"Compiling (jit\((?!broadcast_in_dim).*)", output)
    assert sum(program.startswith("jit(repeat)") for program in programs) == 1
    assert len(set(programs)) == len(programs)
    assert "cache hit for 'jit_repeat'" in output
    assert losses(tmp_path) == losses(finished[0])


def test_four_devices_agree_with_one(finished, workdir):
    """Training amplifies rounding, so the comparison starts from one state and lasts an epoch."""
    for step in ("10", "12"):
        shutil.rmtree(workdir / "checkpoints" / step)
    finish(start("--resume", workdir, devices=4))
    np.testing.assert_allclose(losses(workdir)[8:], losses(finished[0])[8:], rtol=1e-4)
    four, one = results(workdir), results(finished[0])
    assert four["effective_rank"] == pytest.approx(one["effective_rank"], abs=0.02)
    assert four["untrained"] == pytest.approx(one["untrained"], abs=0.02)
    assert four["devices"] == 4


def test_a_loss_that_is_not_finite_stops_the_run(tiny, tmp_path, refusal):
    options = ["--config.optimizer.learning_rate=1e30", "--config.checkpoint.every_steps=5"]
    assert "loss is not finite at step 2" in refusal(
        "train", *tiny, *options, "--workdir", tmp_path
    )
    assert [math.isfinite(loss) for _, loss in losses(tmp_path)] == [True]
    assert Workdir(tmp_path).saved_steps() == []


def test_a_collapse_is_reported_and_is_no_error(tiny, tmp_path, capsys):
    options = ["--config.optimizer.weight_decay=50", "--config.optimizer.momentum=0"]
    assert main(["train", *tiny, *options, f"--workdir={tmp_path}"]) == 0
    assert "collapsed" in capsys.readouterr().out.splitlines()[-1]
    assert results(tmp_path)["collapsed"] is True


@pytest.mark.usefixtures("optimised")
def test_training_from_python_learns_the_digits(tmp_path):
    fields = {"epochs": 8, "model.width": 8}
    scores = mvmoco_jax.train(configured("quickstart", fields), tmp_path)
    assert scores == results(tmp_path)
    assert scores["knn_top1"] >= scores["untrained"]["knn_top1"] + 3
