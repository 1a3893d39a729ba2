"""mvmoco against PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks import ours
from benchmarks.cases import Case
from benchmarks.contest import Contestant, Entry, apart, contest
from benchmarks.tables import show

PRECISIONS = ("float32", "bfloat16")
# Keeps glibc from handing memory back between steps, and has it use huge pages.
KEEP_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def peer(module: str, function: str, *arguments: Any) -> Any:
    """Imports PyTorch only in the process that needs it, so that it adds to no other's memory."""
    return getattr(import_module(f"benchmarks.peer.{module}"), function)(*arguments)


def epochs(case: Case, machine: ours.Machine, rounds: int, precisions: Sequence[str]) -> None:
    peers = [
        Entry(
            f"lightly {precision}",
            partial(peer, "pipeline", "prepare", case, precision),
            precision,
            KEEP_MEMORY,
        )
        for precision in precisions
    ]
    mine = _ours(ours.epoch, case)
    _race(f"Whole epochs of {case.images:,} images", case, [mine, *peers], machine, rounds)


def steps(case: Case, machine: ours.Machine, rounds: int, precisions: Sequence[str]) -> None:
    peers = [
        Entry(
            f"PyTorch {precision}{', compiled' * compiled}",
            partial(peer, "step", "prepare", case, precision, compiled),
            precision,
            KEEP_MEMORY,
        )
        for precision in precisions
        for compiled in (False, True)
    ]
    mine = _ours(ours.step, case)
    _race("Steps", case, [mine, *peers], machine, rounds)


def _ours(prepare: Callable[[Case], Contestant], case: Case) -> Entry:
    precision = apart(partial(ours.precision, case))
    return Entry(f"mvmoco {precision}", partial(prepare, case), precision, ours.MALLOC)


def _race(
    title: str, case: Case, entries: Sequence[Entry], machine: ours.Machine, rounds: int
) -> None:
    flops = apart(partial(peer, "step", "arithmetic", case))
    results, length = (
        contest(entries, rounds, warm=case.steps < 10),
        case.length.steps_per_epoch,
    )
    show(
        f"{title}: {case}",
        results,
        epoch_s=[f"{result.median * length:.2f}" for result in results],
        share_of_matmul_rate=[
            f"{flops / result.median / machine.rates[result.entry.precision]:.0%}"
            for result in results
        ],
    )
