"""Self-supervised momentum contrast in JAX: multi-view MoCo joined with Fast-MoCo."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mvmoco_jax.errors import UserError
from mvmoco_jax.logging_state import logging_left_alone

if TYPE_CHECKING:
    from mvmoco_jax.config import load_config
    from mvmoco_jax.evaluate.command import evaluate_workdir
    from mvmoco_jax.inference.api import load_backbone, load_encoder
    from mvmoco_jax.run import train

__all__ = ["UserError", "evaluate_workdir", "load_backbone", "load_config", "load_encoder", "train"]

# Imported on first use, so that the command is ready for Ctrl-C before JAX is loaded.
_MODULES = {
    "evaluate_workdir": "evaluate.command",
    "load_backbone": "inference.api",
    "load_config": "config",
    "load_encoder": "inference.api",
    "train": "run",
}


@logging_left_alone()
def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    if name in ("config", "extensions", "sweep"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
