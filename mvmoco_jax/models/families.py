"""The families of backbones that a config can name."""

from collections.abc import Callable

from mvmoco_jax.models import resnet, vit
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.family import Architecture, Family, Tensors

FAMILIES: list[Family] = []
BACKBONES: dict[str, Callable[..., Backbone]] = {}


def register(family: Family) -> None:
    FAMILIES.append(family)
    BACKBONES.update(family.backbones)


def family_of(backbone: str) -> Family:
    return next(family for family in FAMILIES if backbone in family.backbones)


def recognise(tensors: Tensors) -> Architecture | None:
    """The nearest backbone to some pretrained tensors. A later family is asked first."""
    return next(filter(None, (family.recognise(tensors) for family in reversed(FAMILIES))), None)


register(resnet.FAMILY)
register(vit.FAMILY)
