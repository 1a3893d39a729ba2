"""Times contestants in turns, each in a process of its own, so that noise falls on all alike."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stdout
from multiprocessing import get_context
from typing import NamedTuple, TypeVar
from unittest.mock import patch

T = TypeVar("T")


class Contestant(NamedTuple):
    """What an entry's `prepare` returns, once it has compiled and warmed up."""

    turn: Callable[[], int]  # works, waits for the device, and returns how many steps it took
    device_peak: Callable[[], int] = lambda: 0  # in bytes; 0 on a CPU
    warm: Callable[[], object] = lambda: None  # one step, untimed, before a turn
    close: Callable[[], None] = lambda: None


class Entry(NamedTuple):
    name: str
    prepare: Callable[[], Contestant]
    precision: str = "float32"
    environment: Mapping[str, str] = {}


class Result(NamedTuple):
    entry: Entry
    seconds: list[float]  # for a step, in each round
    peak_bytes: int

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def apart(function: Callable[[], T]) -> T:
    """Calls it in a new process, so that this one never holds a device."""
    with _process() as process:
        return process.submit(function).result()


def contest(entries: Sequence[Entry], rounds: int, *, warm: bool = False) -> list[Result]:
    """Turns of a few steps need `warm`: the first step after a pause finds its memory cold."""
    with ExitStack() as stack:
        processes, ready = [stack.enter_context(_process()) for _ in entries], []
        for entry, process in zip(entries, processes, strict=True):
            with patch.dict(os.environ, entry.environment):
                ready.append(process.submit(_prepare, entry.prepare))
        for future in ready:
            future.result()
        times = [
            [process.submit(_turn, warm).result() for process in processes] for _ in range(rounds)
        ]
        return [
            Result(entry, [row[i] for row in times], processes[i].submit(_finish).result())
            for i, entry in enumerate(entries)
        ]


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


# The rest runs in a contestant's process.
_contestant: Contestant


def _prepare(prepare: Callable[[], Contestant]) -> None:
    global _contestant
    with redirect_stdout(None):
        _contestant = prepare()


def _turn(warm: bool) -> float:
    with redirect_stdout(None):
        if warm:
            _contestant.warm()
        start = time.perf_counter()
        steps = _contestant.turn()
        return (time.perf_counter() - start) / steps


def _finish() -> int:
    """Returns the peak memory in bytes."""
    _contestant.close()
    unit = 1 if sys.platform == "darwin" else 1024
    return _contestant.device_peak() or unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
