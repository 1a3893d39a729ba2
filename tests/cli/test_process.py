"""What the command does to its own process, and the library does not."""

import os
import platform
import signal
import subprocess
import sys
from importlib.metadata import version

import jax
import numpy as np
import pytest
from jax._src import xla_bridge

from mvmoco_jax.cli import process
from mvmoco_jax.cli.commands import main
from tests.support import ROOT, start

USES_THE_LIBRARY = """
import logging, os, signal, sys, warnings
import jax, numpy as np, pooch

def process_state():
    names = ("", "absl", "asyncio", "tifffile", "imagecodecs")
    loggers = [*map(logging.getLogger, names), pooch.get_logger()]
    return {
        "jax": {name: value for name, value in jax.config.values.items() if "cache_dir" in name},
        "hooks": (sys.unraisablehook, sys.excepthook, sys.stdout),
        "filters": [each for each in warnings.filters if "PIL" in repr(each)],
        "loggers": [(each.level, [*each.filters], [*each.handlers]) for each in loggers],
        "environment": [name for name in os.environ if name.startswith("XLA_")],
        "signals": [signal.getsignal(number) for number in (1, 2, 15)],
    }

before = process_state()
import mvmoco_jax
from mvmoco_jax.workdir.workdir import Workdir
from mvmoco_jax.config.fields import flatten, to_config
mvmoco_jax.load_encoder(sys.argv[1])(np.zeros((1, 16, 16, 3), np.uint8))
mvmoco_jax.train(to_config(flatten(Workdir(sys.argv[1]).record().settings)), sys.argv[1])
assert process_state() == before, (before, process_state())
"""

# Stands for a compiler or an import that keeps Python from acting on Ctrl-C.
IS_STUCK = """
import hashlib, sys, time, types
from mvmoco_jax import cli

def compiling(argv):
    print("ready", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

def swallowing(argv):
    while True:
        try:
            print("ready", flush=True)
            time.sleep(600)
        except KeyboardInterrupt:
            pass

def faulty(argv):
    1 / 0

def idle(argv):
    return 0

class Commands(types.ModuleType):
    @property
    def main(self):
        return swallowing([]) if sys.argv[1] == "importing" else globals()[sys.argv[1]]

sys.modules["mvmoco_jax.cli.commands"] = Commands("commands")
cli.process.keep_compiled_programs = lambda: "idle" in sys.argv and print("cached")
cli.console_script()
"""


def python(program, *arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-c", program, *arguments], cwd=ROOT, **pipes, **options
    )


def test_the_library_changes_nothing_in_its_callers_process(workdir):
    (workdir / "checkpoints/12").rename(workdir / "unused")
    user = python(USES_THE_LIBRARY, workdir)
    errors = user.communicate()[1]
    assert (user.returncode, errors) == (0, "")


def test_the_library_starts_no_compile_cache(workdir, tmp_path):
    program = "import sys, jax, mvmoco_jax as m; m.load_encoder(sys.argv[1]); "
    program += "print(jax.config.jax_compilation_cache_dir)"
    env = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    assert python(program, workdir, env=env).communicate()[0] == "None\n"


@pytest.mark.parametrize(
    "command",
    ["eval", "report", "embed images.npz --out v.npz"],
)
def test_reading_a_run_leaves_a_gpus_memory_to_its_training(command, workdir, monkeypatch):
    """JAX reads the variable when it is first asked for its devices."""
    seen, (name, *rest) = [], command.split()
    np.savez(workdir / "images.npz", images=np.arange(768, dtype=np.uint8).reshape(1, 16, 16, 3))

    def get_backend(*platform, usual=xla_bridge.get_backend):
        seen.append(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"))
        return usual(*platform)

    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    monkeypatch.setattr(xla_bridge, "get_backend", get_backend)
    monkeypatch.chdir(workdir)
    assert main([name, ".", *rest]) == 0
    assert set(seen) == {"false"}


@pytest.mark.parametrize("activity", ["importing", "compiling", "swallowing"])
def test_ctrl_c_ends_a_command_that_does_not_react(activity):
    with python(IS_STUCK, activity) as command:
        try:
            assert command.stdout.readline() == "ready\n"
            command.send_signal(signal.SIGINT)
            errors = command.communicate(timeout=60)[1]  # a hang ends here
        finally:
            command.kill()
    assert (command.returncode, errors) == (130, "Interrupted.\n")


def test_ctrl_c_while_the_real_step_compiles(tiny, tmp_path):
    command = start(*tiny, "--config.method.temperature=0.123", f"--workdir={tmp_path}")
    next(line for line in command.stdout if line == "Compiling.\n")
    command.send_signal(signal.SIGINT)
    assert (command.communicate()[0], command.returncode) == ("Interrupted.\n", 130)


def test_a_fault_of_ours_does_not_end_as_a_users_mistake():
    command = python(IS_STUCK, "faulty")
    assert "ZeroDivisionError" in command.communicate()[1]
    assert command.returncode == 70


@pytest.mark.parametrize(("flags", "printed"), [([], "cached\n"), (["--distributed"], "")])
def test_no_host_of_many_gets_a_cache_of_its_own(flags, printed):
    assert python(IS_STUCK, "idle", *flags).communicate()[0] == printed


def test_reading_a_run_leaves_a_busy_tpu_alone(workdir, tmp_path):
    """JAX opens the library of this package, if there is one, to start its TPU backend."""
    (tmp_path / "libtpu.py").write_text(
        f"def get_library_path(): return {str(tmp_path / 'in-use.so')!r}\n"
        "def configure_library_path(): pass\n"
    )
    env = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    program = f"import os, sys, atexit; sys.path.append({str(tmp_path)!r}); "
    program += "atexit.register(lambda: print(sys.modules['jax'].config.jax_platforms)); "
    program += "from mvmoco_jax.cli import console_script; console_script()"
    command = python(program, "report", workdir, env=env | {"TPU_SKIP_MDS_QUERY": "1"})
    output, errors = command.communicate()
    assert (command.returncode, output.split()[-1]) == (0, "cpu"), errors
    assert "JAX_PLATFORMS=tpu" in errors


def test_programs_go_to_a_bounded_cache_unless_jax_has_a_folder(tmp_path, monkeypatch):
    changes, folder = {}, tmp_path / "mvmoco/compiled"
    folder.mkdir(parents=True)
    for age, name in enumerate(["newest", "newer", "old"]):
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (1000 - age, 1000 - age))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(process, "MAX_COMPILED_BYTES", 25)
    monkeypatch.setattr(jax.config, "update", changes.__setitem__)
    process.keep_compiled_programs()
    assert changes == {}
    monkeypatch.setattr(type(jax.config), "jax_compilation_cache_dir", None)
    process.keep_compiled_programs()
    assert changes["jax_compilation_cache_dir"] == str(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["newer", "newest"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these settings")
@pytest.mark.parametrize("own", [None, "glibc.malloc.arena_max=2"])
def test_the_command_restarts_once_with_tuned_malloc_unless_the_user_has_tuned_it(own):
    program = "import os, sys; from mvmoco_jax.cli import process; print(os.getpid(), flush=True); "
    program += "process.restart_with_tuned_malloc(); "
    program += "print(os.getenv('GLIBC_TUNABLES'), sys.argv[1])"
    env = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    command = python(program, "a b", env=env | ({"GLIBC_TUNABLES": own} if own else {}))
    *starts, last = command.communicate()[0].splitlines()
    assert starts == [str(command.pid)] * (1 if own else 2)
    assert last == f"{own or process.MALLOC_TUNABLES} a b"


def test_the_version_needs_no_jax():
    program = "import sys; sys.modules['jax'] = None; "
    command = python(program + "from mvmoco_jax import cli; cli.console_script()", "--version")
    assert (command.communicate(), command.returncode) == ((f"mvmoco {version('mvmoco')}\n", ""), 0)
