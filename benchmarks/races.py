"""mvmoco against PyTorch."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks import ours
from benchmarks.cases import Case
from benchmarks.contest import Entry, apart, contest
from benchmarks.tables import show

PRECISIONS = ("float32", "bfloat16")
# Keeps glibc from handing memory back between steps, which takes a tenth off a CPU's step.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def peer(module: str, function: str, *arguments: Any) -> Any:
    """Imports PyTorch only in the process that needs it, so that it adds to no other's memory."""
    return getattr(import_module(f"benchmarks.peer.{module}"), function)(*arguments)


def epochs(case: Case, machine: ours.Machine, rounds: int, precisions: Sequence[str]) -> None:
    peers = [
        Entry(
            f"lightly {precision}",
            partial(peer, "pipeline", "prepare", case, precision),
            precision,
        )
        for precision in precisions
    ]
    mine = Entry(f"mvmoco {machine.precision}", partial(ours.epoch, case), machine.precision)
    _race(f"Whole epochs of {case.images:,} images", case, [mine, *peers], machine, rounds)


def steps(case: Case, machine: ours.Machine, rounds: int, precisions: Sequence[str]) -> None:
    peers = [
        Entry(
            f"PyTorch {precision}{', compiled' * compiled}",
            partial(peer, "step", "prepare", case, precision, compiled),
            precision,
            _KEEP_MEMORY,
        )
        for precision in precisions
        for compiled in (False, True)
    ]
    mine = Entry(f"mvmoco {machine.precision}", partial(ours.step, case), machine.precision)
    _race("Steps", case, [mine, *peers], machine, rounds)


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
