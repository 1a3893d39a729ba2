"""Stand-ins for gcloud, uv and Slurm: `python stand_ins.py PROGRAM ARGUMENT...`.

A pod is a folder under $CLOUD with a home for each of two hosts, whose commands really run.
gcloud's flags and states are those of the Google Cloud CLI 588, and it refuses any others.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

FLAGS = {
    ("tpu-vm", "create"): ["accelerator-type!", "version!", "spot?", "data-disk"],
    ("tpu-vm", "list"): ["format!"],
    ("tpu-vm", "delete"): [],
    ("tpu-vm", "ssh"): ["worker!", "command!"],
    ("tpu-vm", "scp"): ["worker!"],
    ("queued-resources", "create"): ["node-id!", "accelerator-type!", "runtime-version!", "spot?"],
    ("queued-resources", "list"): ["format!"],
    ("queued-resources", "delete"): ["force?"],
}


def preempt(pod):
    """Its hosts die at once, and their disks are gone."""
    (pod / "state").write_text("PREEMPTED")
    for pid in pod.glob("host*/mvmoco/pid"):
        if not pid.with_name("status").exists():
            with suppress(ProcessLookupError):
                os.killpg(os.getpgid(int(pid.read_text())), signal.SIGKILL)
    for home in pod.glob("host*"):
        shutil.rmtree(home, ignore_errors=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def gcloud(compute, tpus, group, verb, *words):
    assert (compute, tpus) == ("compute", "tpus")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("names", nargs="*")
    for flag in ["zone!", "project", "quiet?", *FLAGS[group, verb]]:
        kind = {"action": "store_true"} if "?" in flag else {"required": "!" in flag}
        parser.add_argument("--" + flag.rstrip("!?"), **kind)
    args, pods = parser.parse_args(words), Path(os.environ["CLOUD"], "pods")

    if verb == "list":
        field = "state" if group == "tpu-vm" else "state.state"
        assert args.format == f"value(name.basename(),{field})"
        for pod in pods.glob("*"):
            state = (pod / "state").read_text()
            if group == "queued-resources":
                if not (pod / "queued").exists():
                    continue
                if state == "WAITING_FOR_RESOURCES":
                    (pod / "state").write_text("READY")
                state = {"READY": "ACTIVE", "PREEMPTED": "SUSPENDED"}.get(state, state)
            print(f"{pod.name}\t{state}")
        return 0
    name, _, destination = args.names[-1].partition(":")
    pod = pods / name
    if verb == "create":
        if os.environ.get("NO_CAPACITY"):
            return "There is no more capacity in the zone."
        for host in ("host0", "host1"):
            (pod / host).mkdir(parents=True)
        (pod / "port").write_text(str(free_port()))
        (pod / "state").write_text("READY" if group == "tpu-vm" else "WAITING_FOR_RESOURCES")
        if group == "queued-resources":
            (pod / "queued").touch()
        return 0
    if verb == "delete":
        assert (pod / "queued").exists() == (group == "queued-resources")
        preempt(pod)
        return shutil.rmtree(pod)
    assert args.worker == "all"
    if (pod / "state").read_text() != "READY":
        return "The TPU is not ready."
    homes = sorted(pod.glob("host*"))
    if (pod / "unreachable").exists():
        return "ssh: connect to host port 22: Connection timed out"
    if verb == "scp":
        for home in homes:
            shutil.copy(args.names[0], home / destination)
        return 0
    address = f"127.0.0.1:{(pod / 'port').read_text()}"
    place = os.environ | {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    shells = [
        subprocess.Popen(
            ["bash", "-c", args.command],
            cwd=home,
            env=place | {"HOME": str(home), "JAX_PROCESS_ID": str(rank)},
        )
        for rank, home in enumerate(homes)
    ]
    return max(abs(shell.wait()) for shell in shells)


def uv(command, *_):
    """The "installed" mvmoco is whichever is on the path, run in the unpacked checkout."""
    if command == "pip":
        assert Path("checkout/pyproject.toml").exists()
        Path("venv/bin").mkdir(parents=True, exist_ok=True)
        shutil.copy(shutil.which("mvmoco"), "venv/bin")


def sbatch(*words):
    """Runs the job at once, in this process, from a copy as Slurm does."""
    script, *arguments = words[next(i for i, word in enumerate(words) if word[0] != "-") :]
    cpus = next(word for word in words if word.startswith("--cpus-per-task=")).partition("=")[2]
    job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": cpus}
    copy = shutil.copy(script, Path(os.environ["CLOUD"], "slurm_script"))
    Path(os.environ["CLOUD"], "job").write_text(str(os.getpid()))
    os.execve(copy, [copy, *arguments], os.environ | job)


def srun(*words):
    """Beside the task is a slower one, which ends alike unless it is killed first."""
    Path(os.environ["CLOUD"], "step").write_text(str(os.getpid()))
    signal.signal(signal.SIGTERM, lambda *_: task.terminate())
    task = subprocess.Popen(words[words.index("mvmoco") :])
    status = task.wait()
    return max(status, 143) if status and "--kill-on-bad-exit=0" not in words else status


def scancel(flag, job):
    assert (flag, job) == ("--signal=TERM", "7")
    os.kill(int(Path(os.environ["CLOUD"], "step").read_text()), signal.SIGTERM)


def scontrol(*words):
    assert words == ("requeue", "7")


PROGRAMS = {each.__name__: each for each in (gcloud, uv, sbatch, srun, scancel, scontrol)}

if __name__ == "__main__":
    with Path(os.environ["CLOUD"], "calls").open("a") as calls:
        calls.write(json.dumps(sys.argv[1:]) + "\n")
    sys.exit(PROGRAMS[sys.argv[1]](*sys.argv[2:]))
