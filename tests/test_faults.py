"""Runs that are stopped, killed, or left without room."""

import os
import pty
import random
import shutil
import signal
import time

import psutil
import pytest

from mvmoco_jax.cli.commands import main
from mvmoco_jax.data.decoding import Unreadable
from mvmoco_jax.data.loaders.streaming import StreamingLoader
from mvmoco_jax.evaluate.scores import Evaluator
from mvmoco_jax.inference.encoder import Encoder
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import (
    finish,
    has_logged,
    losses,
    metrics,
    results,
    start,
    wait_for,
)


def test_killed_at_random_it_logs_the_losses_of_a_run_left_alone(tiny, finished, tmp_path, request):
    kills, chance = request.config.getoption("kills"), random.Random(0)
    arguments, alone, killed = [*tiny, f"--config.epochs={kills}"], finished[0], tmp_path / "killed"
    if kills != 3:  # the epochs of `finished`
        finish(start(*arguments, f"--workdir={(alone := tmp_path / 'alone')}"))
    for kill in range(kills):
        began = time.time()
        process = start(*arguments, f"--workdir={killed}")
        step = 4 * kill + chance.randint(1, 3)
        log = killed / "metrics.jsonl"
        wait_for(lambda: log.exists() and log.stat().st_mtime > began, process)  # noqa: B023
        if kill % 3:
            wait_for(has_logged(killed, step), process)
        if kill % 3 == 1:
            last = killed / f"checkpoints/{4 * kills}"
            wait_for(lambda: any(killed.glob("checkpoints/*-tmp")) or last.exists(), process)  # noqa: B023
        time.sleep(chance.uniform(0, 0.03))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    assert "damaged" not in finish(start(*arguments, f"--workdir={killed}"))
    assert losses(killed) == losses(alone)
    assert results(killed) == results(alone)
    assert sorted(os.listdir(killed / "checkpoints")) == sorted(os.listdir(alone / "checkpoints"))  # noqa: PTH208


def test_ctrl_c_on_a_terminal_saves_the_step_in_hand(tiny, finished, tmp_path):
    screen, terminal = pty.openpty()
    options = [f"--workdir={tmp_path}", "--config.checkpoint.every_steps=0"]
    process = start(*tiny, *options, stdout=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    wait_for(has_logged(tmp_path, 1), process)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    shown = ""
    while "--resume" not in shown:
        shown += os.read(screen, 2**16).decode(errors="replace")
    os.close(screen)
    assert "━" in shown
    assert "Traceback" not in shown
    assert Workdir(tmp_path).saved_steps() == [losses(tmp_path)[-1][0]]
    assert main(["train", "--resume", str(tmp_path)]) == 0
    assert losses(tmp_path) == losses(finished[0])


def test_sigterm_cuts_a_score_short_and_may_be_repeated(tiny, tmp_path, monkeypatch, capsys):
    encode, blocks = Encoder._encode_block, []

    def terminated(*arguments):
        blocks.append(signal.raise_signal(signal.SIGTERM))
        signal.raise_signal(signal.SIGTERM)
        return encode(*arguments)

    monkeypatch.setattr(Encoder, "_encode_block", terminated)
    options = ["--config.checkpoint.every_steps=0", "--config.checkpoint.every_minutes=1e-9"]
    assert (
        main(["train", *tiny, *options, "--config.checkpoint.keep=9", f"--workdir={tmp_path}"])
        == 143
    )
    assert f"Saved step 4. To continue: mvmoco train --resume {tmp_path}" in capsys.readouterr().err
    assert len(blocks) == 1
    assert "knn_top1" not in metrics(tmp_path)[-1]
    steps = Workdir(tmp_path).saved_steps()
    assert (steps[0], steps[-1]) == (1, 4)  # the first by the clock


def test_a_terminal_that_hangs_up_saves_the_step_in_hand(tiny, tmp_path):
    screen, terminal = pty.openpty()
    options = [f"--workdir={tmp_path}", "--config.checkpoint.every_steps=0"]
    process = start(*tiny, *options, stdout=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    wait_for(has_logged(tmp_path, 1), process)
    os.close(screen)  # from here on, every write fails
    process.send_signal(signal.SIGHUP)
    assert process.wait() == 129
    assert Workdir(tmp_path).saved_steps() == [losses(tmp_path)[-1][0]]


def test_under_nohup_and_with_nobody_reading_a_run_goes_on(workdir, finished):
    for step in ("10", "12"):
        shutil.rmtree(workdir / "checkpoints" / step)
    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    process = start("--resume", workdir)
    signal.signal(signal.SIGHUP, usual)
    process.stdout.readline()
    process.stdout.close()
    while process.poll() is None:
        process.send_signal(signal.SIGHUP)
        time.sleep(0.01)
    assert process.returncode == 0
    assert Workdir(workdir).saved_steps() == [8, 10, 12]
    assert losses(workdir) == losses(finished[0])


def test_images_that_vanish_before_a_score_cost_only_that_score(
    tiny, finished, tmp_path, monkeypatch, capsys
):
    def vanished(*_):
        raise Unreadable("They are gone.")

    monkeypatch.setattr(Evaluator, "quick_scores", vanished)
    assert main(["train", *tiny, f"--workdir={tmp_path}"]) == 0
    assert "Step 4 has no score. They are gone." in capsys.readouterr().out
    assert (losses(tmp_path), results(tmp_path)) == (losses(finished[0]), results(finished[0]))


def test_a_failure_in_the_loop_saves_the_steps_before_it(streamed, tmp_path, monkeypatch, refusal):
    def feed(loader, step, usual=StreamingLoader.feed):
        if step == 5:
            raise Unreadable("They are gone.")
        return usual(loader, step)

    workdir = shutil.copytree(streamed[0], tmp_path / "run")
    for step in ("5", "6"):
        shutil.rmtree(workdir / "checkpoints" / step)
    monkeypatch.setattr(StreamingLoader, "feed", feed)
    assert "gone" in refusal("train", "--resume", workdir, "--config.checkpoint.every_steps=0")
    assert Workdir(workdir).saved_steps() == [4, 5]
    assert losses(workdir) == losses(streamed[0])[:5]


def test_a_full_disk_is_named_and_the_last_checkpoint_stays(workdir, finished):
    """A limit on a file's size stands in for the disk, since anyone may set one."""
    for step in ("10", "12"):
        shutil.rmtree(workdir / "checkpoints" / step)
    process = start("--resume", workdir, "--config.checkpoint.keep=1")
    psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (20_000, 20_000))
    output, _ = process.communicate()
    assert process.returncode == 1
    assert "checkpoints/10: the disk is full" in output.splitlines()[-2]
    assert "Traceback" not in output
    assert Workdir(workdir).saved_steps() == [8]
    assert main(["train", "--resume", str(workdir)]) == 0
    assert [path.name for path in (workdir / "checkpoints").iterdir()] == ["12"]
    assert losses(workdir) == losses(finished[0])


def test_other_commands_work_beside_a_live_run_and_a_second_run_does_not(tiny, tmp_path, refusal):
    workdir, data = tmp_path / "run", next(word for word in tiny if "data.path" in word)
    options = ["--config.epochs=100000", "--config.checkpoint.every_steps=4"]
    process = start(*tiny, *options, f"--workdir={workdir}")
    try:
        wait_for(lambda: Workdir(workdir).saved_steps(), process)
        assert "Another run is training" in refusal("train", "--resume", workdir)
        embed = ["embed", data.partition("=")[2], f"--out={tmp_path / 'vectors.npz'}"]
        for command, *rest in (["eval"], embed, ["report"]):
            assert main([command, str(workdir), *rest]) == 0
        assert "no checkpoint" not in (workdir / "report.html").read_text()
    finally:
        process.terminate()
    assert "Saved step" in process.communicate()[0]


@pytest.mark.parametrize("command", ["train", "eval"])
def test_a_newer_format_is_refused_by_name(workdir, refusal, command):
    (workdir / "config.json").write_text('{"format_version": 99}')
    assert "format 99" in refusal(command, *["--resume"] * (command == "train"), workdir)
