"""The launchers, against stand-ins that really start the workers."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from mvmoco_jax.workdir.workdir import Workdir
from tests.launch import stand_ins
from tests.support import (
    ROOT,
    finish,
    launch,
    losses,
    wait_for,
    write_program,
)

AWKWARD = [
    "train",
    "--workdir=gs://b/a run",
    "it's",
    '"$HOME" `id` *',
    "",
    "a\nb\\",
    "--help",
    "猫",
]
POD = ["pod", "--zone", "z", "--type=v5litepod-8", "--runtime=r", "--poll=1"]
# Notes its arguments, then ends with $STATUS or, without one, takes a moment to stop when asked.
PRETEND = """
import json, os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), print("Saved"), sys.exit(143)))
with open(os.environ["CLOUD"] + "/calls", "a") as calls:
    calls.write(json.dumps(["mvmoco", *sys.argv[1:]]) + "\\n")
sys.exit(int(os.environ.get("STATUS") or time.sleep(60) or 99))
"""


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    """Puts the stand-ins on the path. Gives the calls so far that start with some words."""
    for name in stand_ins.PROGRAMS:
        write_program(tmp_path / "bin" / name, sys.executable, "-S", stand_ins.__file__, name)
    write_program(tmp_path / "bin/mvmoco", sys.executable, "-S", "-c", PRETEND)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("CLOUD", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "calls").touch()

    def starting(*words):
        made = map(json.loads, (tmp_path / "calls").read_text().splitlines())
        return [call[len(words) :] for call in made if tuple(call[: len(words)]) == words]

    yield starting
    for pod in tmp_path.glob("pods/*"):
        stand_ins.preempt(pod)


def ended(process):
    output, _ = process.communicate()
    return process.returncode, output


@pytest.mark.parametrize("script", sorted(path.name for path in ROOT.glob("launch/*.sh")))
def test_each_script_explains_itself_and_has_a_dry_run(script, calls):
    assert f"Usage: launch/{script}" in finish(launch(script, "--help"))
    assert ended(launch(script, "--nodez=2")) == (
        2,
        f"{script}: unknown option --nodez. See --help.\n",
    )
    own = {"tpu.sh": ["start", *POD], "supervise.sh": POD}.get(script, [])
    printed = finish(launch(script, *own, "--dry-run", "--", "train", "--workdir=gs://b/a run"))
    words = [word for line in printed.splitlines() for word in shlex.split(line)]
    assert "--workdir=gs://b/a run" in words + [w for word in words for w in shlex.split(word)]
    assert calls() == []


@pytest.mark.parametrize("kind", [[], ["--spot"], ["--queued", "--spot"]])
def test_a_pod_step_by_step(kind, calls, tmp_path):
    def tpu(command, *rest):
        return finish(launch("tpu.sh", command, *POD, *kind, *rest))

    tpu("create")
    assert ("--spot" in calls("gcloud")[0]) == ("--spot" in kind)
    assert tpu("status") == "idle\nidle\n"
    tpu("install", "--setup=touch 'set up'")
    assert len(list(tmp_path.glob("pods/pod/host*/set up"))) == 2
    tpu("start", "--", *AWKWARD)
    following = launch("tpu.sh", "logs", *POD)
    wait_for(lambda: len(calls("mvmoco")) == 2, following)
    assert calls("mvmoco") == [[*AWKWARD, "--distributed"]] * 2
    assert tpu("status") == "running\nrunning\n"
    tpu("stop")
    assert finish(following) == "Saved\nSaved\n"
    assert tpu("status") == "exit 143\nexit 143\n"
    tpu("delete")
    assert not list(tmp_path.glob("pods/*"))


@pytest.mark.parametrize(
    ("setting", "starts", "words"),
    [
        ("STATUS=134", 2, "after 2 tries"),
        ("STATUS=1", 1, "refused"),
        ("NO_CAPACITY=1", 0, "2 tries"),
    ],
)
def test_the_supervisor_gives_up_and_leaves_no_pod(
    setting, starts, words, calls, tmp_path, monkeypatch
):
    monkeypatch.setenv(*setting.split("="))
    status, output = ended(launch("supervise.sh", *POD, "--tries=2", "--", *AWKWARD))
    assert (status, len(calls("mvmoco"))) == (1, 2 * starts)
    assert words in output
    assert not list(tmp_path.glob("pods/*"))


def test_the_supervisor_loses_nobodys_files(tmp_path, monkeypatch):
    status, output = ended(launch("supervise.sh", *POD, "--", "train", "--workdir=runs/a"))
    assert (status, "gs://" in output) == (2, True)
    monkeypatch.setenv("STATUS", "0")
    finish(launch("tpu.sh", "create", *POD))
    assert "left as it is" in finish(launch("supervise.sh", *POD, "--", *AWKWARD))
    assert (tmp_path / "pods/pod").exists()


def test_the_supervisor_keeps_the_logs_of_a_pod_that_it_deletes(tmp_path):
    write_program(tmp_path / "bin/mvmoco", "sh", "-c", "seq 100; exit 70")
    assert ended(launch("supervise.sh", *POD, "--tries=1", "--", *AWKWARD))[0] == 1
    assert (tmp_path / "pod.log").read_text().split().count("1") == 2
    assert not list(tmp_path.glob("pods/*"))


@pytest.mark.parametrize(
    ("file", "own", "words", "stays"),
    [
        ("state", True, "stopped the pod", True),
        ("unreachable", True, "Giving up", False),
        ("unreachable", False, "does not answer", True),
    ],
)
def test_the_supervisor_does_not_wait_for_ever(file, own, words, stays, calls, tmp_path):
    if not own:
        finish(launch("tpu.sh", "create", *POD))
    supervisor = launch("supervise.sh", *POD, "--tries=1", "--patience=2", "--", *AWKWARD)
    wait_for(lambda: len(calls("mvmoco")) == 2, supervisor)
    (tmp_path / "draft").write_text("STOPPED")
    (tmp_path / "draft").rename(tmp_path / "pods/pod" / file)
    status, output = ended(supervisor)
    assert (status, words in output, (tmp_path / "pods/pod").exists()) == (1, True, stays)


def test_a_preempted_pod_is_made_again_and_its_run_loses_nothing(
    tiny, on_two_hosts, bucket, calls, tmp_path, monkeypatch
):
    write_program(tmp_path / "bin/mvmoco", sys.executable, "-m", "mvmoco_jax")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    workdir = Workdir(f"{bucket}/a run")
    arguments = ["--queued", "--spot", "--", "train", *tiny, f"--workdir={workdir}"]
    supervisor = launch("supervise.sh", *POD, "--poll=2", *arguments)
    wait_for(lambda: workdir.saved_steps(), supervisor, pause=0.05)
    stand_ins.preempt(tmp_path / "pods/pod")
    assert not workdir.results()
    output = finish(supervisor)
    assert "of 10, with the pod LOST" in output
    assert "Resuming from step" in (tmp_path / "pod.log").read_text()
    assert losses(workdir) == losses(on_two_hosts[0])
    assert workdir.results() == Workdir(on_two_hosts[0]).results()
    assert len(calls("gcloud", "compute", "tpus", "queued-resources", "create")) == 2
    assert not list(tmp_path.glob("pods/*"))


def test_local_processes_get_their_arguments_and_time_to_save(calls):
    process = launch("local.sh", "--processes", "3", "--", *AWKWARD)
    wait_for(lambda: len(calls("mvmoco")) == 3, process)
    process.terminate()
    status, output = ended(process)
    assert (status, output.count("Saved")) == (143, 3)
    assert calls("mvmoco") == [[*AWKWARD, "--distributed"]] * 3


@pytest.mark.parametrize(
    ("status", "restarts", "requeued"),
    [(0, 0, False), (1, 0, False), (75, 8, True), (75, 9, False)],
)
def test_slurm_requeues_after_a_crash_but_not_for_ever(
    status, restarts, requeued, calls, monkeypatch
):
    monkeypatch.setenv("STATUS", str(status))
    monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
    assert ended(launch("slurm.sh", "--", *AWKWARD))[0] == status
    assert calls("mvmoco") == [[*AWKWARD, "--distributed"]]
    assert bool(calls("scontrol")) == requeued


@pytest.mark.parametrize("cancelled", [False, True])
def test_slurm_saves_and_requeues_at_its_time_limit_but_not_when_cancelled(
    cancelled, calls, tmp_path
):
    job = launch("slurm.sh", "--", "train")
    wait_for(lambda: calls("mvmoco"), job)
    os.kill(int((tmp_path / "job").read_text()), signal.SIGTERM if cancelled else signal.SIGUSR1)
    if cancelled:
        subprocess.run(["scancel", "--signal=TERM", "7"], check=True)
    assert ended(job) == (143, "Saved\n")
    assert bool(calls("scontrol")) != cancelled
