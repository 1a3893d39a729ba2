"""The processes of one run, under JAX's distributed runtime. For one alone, all of it is free."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any, TypeVar

import jax
from jax._src.distributed import global_state  # JAX has no public handle on its coordinator

from mvmoco_jax.errors import HostLost, Temporary, UserError, brief

T = TypeVar("T")

HEARTBEAT_SECONDS = 60
_PLACE = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")
# A host may read its images for hours. One that has died is found by its heartbeat instead.
_PATIENCE_MS = 7 * 86_400_000
_LEAVING_MS = 3000
_rounds = itertools.count()


@contextmanager
def joined(heartbeat_seconds: int) -> Iterator[None]:
    """Meets the other hosts: where the environment says, or else where JAX finds a cluster."""
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            **_place(),
            heartbeat_timeout_seconds=heartbeat_seconds,
            shutdown_timeout_seconds=heartbeat_seconds,
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"--distributed cannot find the other hosts ({brief(error)}).\n"
            f"Outside Slurm and TPU pods, set {', '.join(_PLACE)}."
        ) from error
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(word in str(error).lower() for word in ("gloo", "nccl", "coordination")):
            raise
        raise HostLost(f"Lost another host ({brief(error)}).") from error


def _place() -> dict[str, Any]:
    address, processes, rank = map(os.environ.get, _PLACE)
    if not (address and processes and rank):
        return {}
    return {
        "coordinator_address": address,
        "num_processes": int(processes),
        "process_id": int(rank),
        "cluster_detection_method": "deactivate",
        # JAX would listen on every interface.
        "coordinator_bind_address": address if address.startswith(("127.", "localhost:")) else None,
    }


def count() -> int:
    return 1 if global_state.client is None else jax.process_count()


def rank() -> int:
    return 0 if count() == 1 else jax.process_index()


def is_primary() -> bool:
    """Whether this is the one host that writes."""
    return rank() == 0


@contextmanager
def quiet_unless_primary() -> Iterator[None]:
    """Only the primary host prints, but for errors."""
    with (
        open(os.devnull, "w") as silence,  # noqa: PTH123
        nullcontext() if is_primary() else redirect_stdout(silence),
    ):
        yield


def gather(value: T) -> list[T]:
    """Waits for all hosts, and gives each one's value, which must fit into JSON."""
    client: Any = global_state.client
    if client is None:
        return [value]
    name = f"mvmoco/{next(_rounds)}"
    client.key_value_set(f"{name}/{jax.process_index():06}", json.dumps(value))
    client.wait_at_barrier(name, _PATIENCE_MS)
    return [json.loads(text) for _, text in sorted(client.key_value_dir_get(name))]


@contextmanager
def shared_errors() -> Iterator[None]:
    """Ends on all hosts at once, and a mistake that one meets is raised on all.

    Nothing inside may wait for another host, which might have left the block already.
    """
    try:
        yield
    except (UserError, OSError) as error:
        gather([str(error), isinstance(error, Temporary)])
        raise
    for host, problem in enumerate(gather(list[Any]())):
        if problem:
            message, is_temporary = problem
            raise (Temporary if is_temporary else UserError)(f"On host {host}: {message}")


def leave(status: int) -> None:
    """Exits at once, unless all hosts are leaving: JAX would wait for those that wait for this."""
    client: Any = global_state.client
    if client is None:
        return
    try:
        client.wait_at_barrier("mvmoco/leave", _LEAVING_MS)
    except jax.errors.JaxRuntimeError:
        os._exit(status)
