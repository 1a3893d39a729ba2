"""A user's own backbones and objectives. A workdir stores only their names."""

from collections.abc import Callable

from mvmoco_jax.errors import UserError
from mvmoco_jax.method.objectives import OBJECTIVES, Negatives, Term
from mvmoco_jax.models import families
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.family import Family

__all__ = ["Backbone", "Negatives", "Term", "register_backbone", "register_objective"]

_OURS = {*families.BACKBONES, *OBJECTIVES, "auto"}


def register_backbone(name: str, module: type[Backbone]) -> None:
    """Makes a subclass of `Backbone` a value of `model.backbone`."""
    if not (isinstance(module, type) and issubclass(module, Backbone)):
        raise UserError(
            f"The backbone {name} must be a subclass of mvmoco_jax.extensions.Backbone."
        )
    families.register(Family({_unused(name): module}))


def register_objective(name: str, objective: Callable[..., Term]) -> None:
    """Makes `objective(queries, keys, negatives, temperature)` a value of `method.objective`."""
    OBJECTIVES[_unused(name)] = objective


def _unused(name: str) -> str:
    if name in _OURS:
        raise UserError(f"{name} is one of mvmoco's own names. Choose another.")
    return name
