"""Decoding on all cores. Pillow lets other threads run while it works."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

_IN_FLIGHT = 256


def usable_cores(setting: int = 0) -> int:
    """Under a scheduler, a process may have only some of the machine's."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return setting or len(own) or os.cpu_count() or 1


def in_threads(function: Callable[[Any], T], items: Any, workers: int) -> Iterator[T]:
    """`map` with few results in memory."""
    remaining, pool = iter(items), ThreadPoolExecutor(workers)
    try:
        while block := list(islice(remaining, _IN_FLIGHT)):
            yield from pool.map(function, block)
    finally:
        pool.shutdown(cancel_futures=True)
