"""Refuses queries that cannot be made of these views, or by this backbone."""

import math

from ml_collections import ConfigDict

from mvmoco_jax.config.build import build_backbone, build_pairing, build_patching, build_views
from mvmoco_jax.config.defaults import AUTO
from mvmoco_jax.core.queries import VARIANTS
from mvmoco_jax.errors import UserError
from mvmoco_jax.models.vit import VITS

MAX_QUERIES = 20_000  # for one image; every subset of a 4 x 4 grid is within it


def validate_queries(config: ConfigDict) -> None:
    method, model, size = config.method, config.model, config.data.image_size
    if size != AUTO and size % method.grid:
        raise UserError(
            f"method.grid {method.grid} does not divide data.image_size {size}. "
            "Change either of them."
        )
    _validate_subset(method)
    _validate_switches(method, model.backbone)
    pairing = build_pairing(method)
    views = pairing.views + len(pairing.samples)
    if len(config.augment.views) > views:
        raise UserError(
            f"augment.views has {len(config.augment.views)} entries, but "
            f"method.targets={method.targets} makes only {views} views."
        )
    if AUTO not in (size, model.backbone, model.stem):
        _validate_sizes(config)


def _validate_subset(method: ConfigDict) -> None:
    grid, subset, variant = method.grid, method.subset, VARIANTS[method.queries]
    patching = build_patching(method)
    if subset > grid**2:
        raise UserError(
            f"method.subset {subset} is more than the number of patches, {grid**2}, "
            f"that method.grid {grid} makes. Lower method.subset."
        )
    if variant.tiles and not patching.blocks:
        raise UserError(
            f"{method.queries} joins patches into rectangles, and none of method.subset {subset} "
            f"tiles method.grid {grid}. Change either of them."
        )
    patches = patching.sampled if variant.samples(patching) else grid**2
    if variant.combines and math.comb(patches, subset) > MAX_QUERIES:
        raise UserError(
            f"method.grid {grid} with method.subset {subset} makes more than {MAX_QUERIES:,} "
            "queries of each image. Lower either of them."
        )


def _validate_switches(method: ConfigDict, backbone: str) -> None:
    if method.combine_stage and method.queries != "divide_combine_encode":
        raise UserError("method.combine_stage needs method.queries=divide_combine_encode.")
    if method.same_view and VARIANTS[method.queries].samples(build_patching(method)):
        raise UserError(f"method.same_view needs divided views, and {method.queries} has none.")
    if backbone in VITS and (method.combine_stage or method.queries == "montage"):
        switch = "method.combine_stage" if method.combine_stage else "method.queries=montage"
        raise UserError(f"{switch} needs a ResNet's feature maps, and {backbone} has none.")


def _validate_sizes(config: ConfigDict) -> None:
    size, grid, cell = config.data.image_size, config.method.grid, build_backbone(config).cell
    mend = "Change data.image_size, or set model.stem=cifar for smaller tokens."
    if size % (grid * cell):
        raise UserError(
            f"{config.model.backbone}'s tokens of {cell} pixels, with method.grid {grid}, need a "
            f"multiple of {grid * cell} pixels, not {size}.\n{mend}"
        )
    if (least := min(side for view in build_views(config) for side in view.shape)) < cell:
        raise UserError(f"A sampled crop has {least} pixels, less than a token of {cell}.\n{mend}")
