import os
import shutil
import socket

import jax
import pytest
from hypothesis import settings

from mvmoco_jax.cli import main
from tests.support import TINY, finish, flags, start, write_cifar, write_pictures

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Compiles each program once for all tests and their processes."""
    compiled = str(tmp_path_factory.mktemp("compiled"))
    jax.config.update("jax_compilation_cache_dir", compiled)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    jax.config.update("jax_default_matmul_precision", "highest")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = compiled
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["NO_PROXY"] = "127.0.0.1"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *rest, **options):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def quick_compile():
    """For tests that would take far longer to optimise than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The flags of a run of twelve steps, on made-up images."""
    data = write_cifar(tmp_path_factory.mktemp("data"))
    fields = {"data.path": data, "checkpoint.every_steps": 2, "eval.every_epochs": 1}
    return ["--config=small", *flags(TINY | fields)]


@pytest.fixture(scope="session")
def finished(tiny, tmp_path_factory):
    """The workdir and the output of that run, left alone. Tests change only `workdir`."""
    workdir = tmp_path_factory.mktemp("finished")
    return workdir, finish(start(*tiny, f"--workdir={workdir}"))


@pytest.fixture(scope="session")
def streamed(tmp_path_factory):
    """The workdir, the pictures and the output of a run that streamed from class folders."""
    pictures = write_pictures(tmp_path_factory.mktemp("pictures"), ["<b>&amp;", "$ü$ 猫"], each=20)
    (pictures / "<b>&amp;" / "<script>.jpg").write_bytes(b"no image")
    workdir = tmp_path_factory.mktemp("streamed")
    fields = {"data.path": pictures, "data.loader": "streaming", "checkpoint.every_steps": 1}
    options = flags(TINY | fields | {"model.backbone": "resnet10", "eval.every_epochs": 1})
    return workdir, pictures, finish(start("--config=folder", *options, f"--workdir={workdir}"))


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
