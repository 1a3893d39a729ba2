"""Running out of memory, as a message that names the remedies."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import psutil

from mvmoco_jax.config.schema import Settings
from mvmoco_jax.errors import UserError
from mvmoco_jax.training.trainer import Trainer


def bytes_needed(compiled: Any) -> int:
    """What a compiled program holds at its peak, on each device."""
    sizes = compiled.memory_analysis()
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results)


def require_room(trainer: Trainer, abstract: Any) -> None:
    """Refuses, before either is made, a state and batches that alone exceed the host's memory."""
    pixels = sum(view.number * math.prod(view.shape) for view in trainer.views)
    rows = trainer.settings.batch_size // jax.process_count()
    views = 4 * rows * pixels * trainer.inputs.channels  # as float32, or as uint8 read ahead
    require_host_memory(views + sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(abstract)))


def require_host_memory(needed: int) -> None:
    """The system would grant too much memory, and then kill the run without a word."""
    present = psutil.virtual_memory().total
    if needed > present:
        raise MemoryError(f"a step needs {needed / 1e9:,.1f} GB of {present / 1e9:,.1f} GB")


def remedies(settings: Settings) -> str:
    remat = "" if settings.model.remat else "set model.remat=true, "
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
