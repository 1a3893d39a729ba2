"""The families of backbones that a config can name."""

import re
from collections.abc import Callable
from typing import Any

from mvmoco_jax.errors import UserError
from mvmoco_jax.models import resnet, vit
from mvmoco_jax.models.backbone import Backbone
from mvmoco_jax.models.family import (
    Architecture,
    Family,
    ModelConfig,
    Recognised,
    Tensors,
    Unsupported,
)
from mvmoco_jax.models.options import own_fields, parse_options, write_options

FAMILIES: list[Family] = []
BACKBONES: dict[str, Callable[..., Backbone]] = {}


def register(family: Family) -> None:
    FAMILIES.append(family)
    BACKBONES.update(family.backbones)


def family_of(backbone: str) -> Family:
    return next(family for family in FAMILIES if backbone in family.backbones)


def make_backbone(architecture: Architecture, **fields: Any) -> Backbone:
    name, width, stem, options = architecture
    standard = BACKBONES[name](width=width, stem=stem, **fields)
    try:
        return standard.clone(**parse_options(options, standard))
    except ValueError as error:
        raise UserError(f"model.options: {error}.") from None


def architecture_of(name: str, backbone: Backbone) -> Architecture:
    """What `make_backbone` needs, for the same network at any size of view."""
    standard = BACKBONES[name](width=backbone.width, stem=backbone.stem)
    options = {field: getattr(backbone.for_any_size(), field) for field in own_fields(standard)}
    return Architecture(name, backbone.width, backbone.stem, write_options(options, standard))


def require_known(config: ModelConfig) -> None:
    """Variants such as resnetblur50 have a known family's tensors, and compute something else."""
    name = config.get("model_type") or config.get("architecture")
    if name and not any(re.fullmatch(family.config_names, str(name)) for family in FAMILIES):
        raise Unsupported(f"a model of type {name}")


def recognise(tensors: Tensors, config: ModelConfig) -> Recognised | None:
    """The nearest backbone to some pretrained tensors. A later family is asked first."""
    answers = (family.recognise(tensors, config) for family in reversed(FAMILIES))
    return next(filter(None, answers), None)


register(resnet.FAMILY)
register(vit.FAMILY)
