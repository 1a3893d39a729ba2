"""Reads ahead through Grain: in threads, or where there are many cores, in processes too."""

import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from multiprocessing import resource_tracker
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

_AHEAD = 4  # results that each worker holds
SHARED_MEMORY = Path("/dev/shm")
_THREADS = 4  # in a process; more would wait for its interpreter


def process_count(workers: int, result_bytes: int, held: int) -> int:
    """0 if threads are enough, or if shared memory is too small, as in Docker by default.

    The caller holds up to `held` results at once.
    """
    room = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    is_worth_it = workers >= 2 * _THREADS and room >= (held + _AHEAD * workers) * result_bytes
    return workers // _THREADS if is_worth_it else 0


def read_ahead(
    read: Callable[[int], T], numbers: range, workers: int, processes: int
) -> Generator[T, None, None]:
    """`map(read, numbers)`, by so many workers in all. For processes, `read` must pickle."""
    import grain  # slow to import

    threads = -(-workers // max(processes, 1))
    results = (
        grain.MapDataset.range(numbers.start, numbers.stop)
        .map(_PickledOnce(read) if processes else read)
        .to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=_AHEAD * threads))
    )
    if not processes:
        with closing(iter(results)) as iterator:
            yield from iterator
        return
    options = grain.multiprocessing.MultiprocessingOptions(processes, threads)
    with closing(iter(results.mp_prefetch(options, _end_with_parent))) as iterator:
        with _deaf_to_stops(), _main_module_hidden():
            first = list(islice(iterator, processes))  # starts them all
        yield from first
        yield from iterator


class _PickledOnce:
    """Grain would pickle a large set's index again for each process."""

    def __init__(self, read: Callable[[int], Any]) -> None:
        import cloudpickle

        self._read, self._pickled = read, cloudpickle.dumps(read)

    def __call__(self, number: int) -> Any:
        return self._read(number)

    def __reduce__(self) -> Any:
        return pickle.loads, (self._pickled,)


def _end_with_parent(*_: int) -> None:
    """Or a run that is killed would leave its workers behind."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _deaf_to_stops() -> Iterator[None]:
    """Terminals and schedulers signal all of a job's processes, and the run must still save.

    What starts in this block inherits the mask.
    """
    resource_tracker.ensure_running()  # its start would clear the mask
    stops = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A new process would run the user's script again, and with it their call of `train`."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
