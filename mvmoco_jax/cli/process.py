"""What the command changes in its own process. The library leaves all of this to its caller."""

import logging
import os
import platform
import resource
import sys
import warnings
from contextlib import suppress
from importlib.util import find_spec

MAX_COMPILED_BYTES = 10**9
_OPEN_FILES = 8192
# XLA asks for its working memory anew at each call. With glibc's defaults, the page faults take
# a fifth of a CPU's time. These use huge pages, and keep up to 256 MB of what is freed.
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{name}={value}"
    for name, value in {
        "hugetlb": 1,
        "mmap_threshold": 2**25,
        "top_pad": 2**26,
        "trim_threshold": 2**28,
    }.items()
)


def restart_with_tuned_malloc() -> None:
    """glibc reads them only at a program's start. The user's own stay."""
    if "GLIBC_TUNABLES" not in os.environ and platform.libc_ver()[0] == "glibc":
        environment = os.environ | {"GLIBC_TUNABLES": MALLOC_TUNABLES}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def leave_tpus_to_training() -> None:
    """A TPU serves one process, and a pod's host waits for the others. Call it before JAX loads."""
    if find_spec("libtpu") and "JAX_PLATFORMS" not in os.environ:
        os.environ["JAX_PLATFORMS"] = "cpu"
        from mvmoco_jax.terminal import say

        say(
            "Using the CPU, and leaving the TPU to training. For the TPU, set JAX_PLATFORMS=tpu.",
            error=True,
        )


def open_standard_streams() -> None:
    """If one was closed, the next file to be opened would get what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def flush_standard_streams() -> None:
    """Where their reader has gone, Python's own last flush would change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def allow_more_open_files() -> None:
    """The usual soft limit is for old programs. Below it, large sets must reopen their shards."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def keep_compiled_programs() -> None:
    """A second start then does not wait for the compiler. A folder that JAX was given stays."""
    import jax

    from mvmoco_jax import cache

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        with suppress(OSError):  # without a cache, a start only takes longer
            folder = cache.private_folder("compiled")
            # JAX's own limit stumbles over the entries that were written without one.
            cache.prune(folder, MAX_COMPILED_BYTES)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(folder))
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def quieten_libraries() -> None:
    """Drops what they print beside errors that we report ourselves."""
    import pooch
    from PIL import Image

    # Pillow warns below our limit, and the other two of harmless oddities, once for each file.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    for name in ("imagecodecs", "tifffile", "gcsfs"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    pooch.get_logger().setLevel(logging.WARNING)
    # Orbax raises a failure once, and then prints a traceback for each array that was in flight.
    usual = sys.unraisablehook
    sys.unraisablehook = lambda event: (
        None if str(event.exc_value) == "Event loop is closed" else usual(event)
    )
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_is_not_from_orbax)


def _is_not_from_orbax(line: logging.LogRecord) -> bool:
    text = f"{line.pathname} {line.getMessage()} {line.exc_info}"
    return not any(word in text for word in ("orbax", "tensorstore", "OCDBT", "_SignalingThread"))
