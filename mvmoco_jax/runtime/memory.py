"""Running out of memory, as a message that names the remedies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import psutil
from ml_collections import ConfigDict

from mvmoco_jax.errors import UserError


def bytes_needed(compiled: Any) -> int:
    """What a compiled program holds at its peak, on each device."""
    sizes = compiled.memory_analysis()
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results)


def require_host_memory(compiled: Any) -> None:
    """On a CPU the system would grant too much memory, and then kill the run without a word."""
    needed, present = bytes_needed(compiled), psutil.virtual_memory().total
    if needed > present:
        raise MemoryError(f"a step needs {needed / 1e9:,.1f} GB of {present / 1e9:,.1f} GB")


def remedies(config: ConfigDict) -> str:
    remat = "" if config.model.remat else "set model.remat=true, "
    return (
        f"{remat}use more devices, or start a run with a lower batch_size, data.image_size or "
        "method.queue_size"
    )


@contextmanager
def naming_remedies(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        exhausted = "RESOURCE_EXHAUSTED" in cause or "out of memory" in cause.lower()
        if not (exhausted or isinstance(error, MemoryError)):
            raise
        cause = cause[:200].rstrip(".")
        raise UserError(f"Out of memory: {cause}.\nTo need less, {advice}.") from error
