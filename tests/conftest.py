import os
import shutil
import signal
import socket
import sys
from importlib.util import find_spec

import filelock
import fsspec.config
import jax
import pytest
from hypothesis import settings

from mvmoco_jax.cli.commands import main
from mvmoco_jax.models.layers import cpu_convolution
from tests.launch.stand_ins import free_port
from tests.support import (
    IN_CI,
    ROOT,
    SHARED,
    TINY,
    finish,
    flags,
    launch,
    start,
    write_cifar,
    write_pictures,
    write_program,
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Stored runs and tolerances are a CPU's. `benchmarks/gpu_suite.sh` has the tests for a GPU.
jax.config.update("jax_platforms", os.environ.setdefault("JAX_PLATFORMS", "cpu"))


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="how often one test kills its run")


def pytest_runtest_setup(item):
    for marker, present, reason in (
        ("torch", find_spec("timm"), "the torch extra is not installed"),
        ("browser", find_spec("playwright") and shutil.which("chromium"), "there is no browser"),
        ("trackers", find_spec("wandb") and find_spec("mlflow"), "the trackers are not installed"),
        ("shared", SHARED.is_dir(), "../shared is absent"),
    ):
        if item.get_closest_marker(marker) and not present:
            (pytest.fail if IN_CI else pytest.skip)(reason)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Gives a folder that `make` has filled, and what it said. All workers share them."""
    root = tmp_path_factory.getbasetemp()
    root = root if worker_id == "master" else root.parent

    def once(name, make=lambda folder: ""):
        folder, said = root / name, root / f"{name}.txt"
        with filelock.FileLock(root / f"{name}.lock"):
            if not said.exists():
                folder.mkdir(exist_ok=True)
                said.write_text(str(make(folder)))
        return folder, said.read_text()

    return once


@pytest.fixture(scope="session", autouse=True)
def environment(made_once):
    """Compiles each program once for all tests and their processes.

    Optimising most of them would take far longer than running them.
    """
    options = {
        "jax_compilation_cache_dir": str(made_once("compiled")[0]),
        "jax_persistent_cache_min_compile_time_secs": 0.05,
        "jax_disable_most_optimizations": True,
    }
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    # In a background job these are ignored, and the processes that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.environ["XDG_CACHE_HOME"] = str(made_once("cache")[0])
    os.environ["NO_PROXY"] = "127.0.0.1"
    # Without a token, gcsfs would look for credentials, and ask the metadata server.
    os.environ["FSSPEC_GCS_TOKEN"] = "anon"
    fsspec.config.set_conf_env(fsspec.config.conf)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *rest, **options):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def optimised():
    """Compiles as users do."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def cpu_convolution_at_any_size(monkeypatch):
    monkeypatch.setattr(cpu_convolution, "_LEAST_WORK", 0)


@pytest.fixture(scope="session")
def tiny(made_once):
    """The flags of a run of twelve steps, on made-up images. `streamed` has the default preset."""
    _, data = made_once("data", write_cifar)
    fields = {"data.path": data, "checkpoint.every_steps": 2, "eval.every_epochs": 1}
    return ["--config=small:mvmoco_plain", *flags(TINY | fields)]


@pytest.fixture(scope="session")
def finished(tiny, made_once):
    """The workdir and the output of that run, left alone. Tests change only `workdir`."""
    return made_once("finished", lambda workdir: finish(start(*tiny, f"--workdir={workdir}")))


@pytest.fixture(scope="session")
def locally(tmp_path_factory):
    """Runs a command on two processes of two devices, and gives its output."""
    programs = tmp_path_factory.mktemp("programs")
    write_program(programs / "mvmoco", sys.executable, "-m", "mvmoco_jax")

    def run(*arguments):
        env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        options = ["--cpu-devices=2", f"--port={free_port()}"]
        return finish(launch("local.sh", *options, "--", *arguments, env=env))

    return run


@pytest.fixture(scope="session")
def on_two_hosts(tiny, made_once, locally):
    """The same as `finished`, on those."""
    return made_once("hosts", lambda workdir: locally("train", *tiny, f"--workdir={workdir}"))


@pytest.fixture(scope="session")
def streamed(made_once):
    """The workdir, the pictures and the output of a run that streamed from class folders."""
    pictures, _ = made_once("pictures")

    def train(workdir):
        write_pictures(pictures, ["<b>&amp;", "$ü$ 猫"], each=20)
        (pictures / "<b>&amp;" / "<script>.jpg").write_bytes(b"no image")
        fields = {"data.path": pictures, "data.loader": "streaming", "checkpoint.every_steps": 1}
        options = flags(TINY | fields | {"model.backbone": "resnet10", "eval.every_epochs": 1})
        return finish(start("--config=folder", *options, f"--workdir={workdir}"))

    workdir, output = made_once("streamed", train)
    return workdir, pictures, output


@pytest.fixture
def bucket(monkeypatch):
    """The address of an empty bucket in a Cloud Storage emulator."""
    from gcp_storage_emulator.server import create_server

    port = free_port()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    yield "gs://bucket"
    server.stop()


@pytest.fixture
def workdir(finished, tmp_path):
    """A copy of the finished run."""
    return shutil.copytree(finished[0], tmp_path / "run")


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail as a user's mistake does, and returns its message."""

    def run(*arguments):
        assert main(list(map(str, arguments))) == 1
        message = capsys.readouterr().err
        assert 1 <= len(message.splitlines()) <= 2
        return message

    return run
