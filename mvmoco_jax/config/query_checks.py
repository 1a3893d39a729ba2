"""Refuses queries that cannot be made of these views, or by this backbone."""

import math

from mvmoco_jax.config.build import build_backbone, build_pairing, build_patching, build_views
from mvmoco_jax.config.schema import MethodSettings, Settings
from mvmoco_jax.errors import UserError
from mvmoco_jax.method.queries import VARIANTS

MAX_QUERIES = 20_000  # for one image; every subset of a 4 x 4 grid is within it


def validate_queries(settings: Settings) -> None:
    method, size = settings.method, settings.data.image_size
    if size % method.grid:
        raise UserError(
            f"method.grid {method.grid} does not divide data.image_size {size}. "
            "Change either of them."
        )
    _validate_subset(method)
    _validate_switches(settings)
    pairing = build_pairing(method)
    views = pairing.views + len(pairing.samples)
    if len(settings.augment.views) > views:
        raise UserError(
            f"augment.views has {len(settings.augment.views)} entries, but "
            f"method.targets={method.targets} makes only {views} views."
        )
    _validate_sizes(settings)


def _validate_subset(method: MethodSettings) -> None:
    grid, subset, patching = method.grid, method.subset, build_patching(method)
    if subset > grid**2:
        raise UserError(
            f"method.subset {subset} is more than the number of patches, {grid**2}, "
            f"that method.grid {grid} makes. Lower method.subset."
        )
    try:
        variant = VARIANTS[method.queries](patching)
    except ValueError as error:
        raise UserError(f"{method.queries} {error}. Change either of them.") from None
    if math.comb(variant.patches, variant.subset) > MAX_QUERIES:
        raise UserError(
            f"method.grid {grid} with method.subset {subset} makes more than {MAX_QUERIES:,} "
            "queries of each image. Lower either of them."
        )


def _validate_switches(settings: Settings) -> None:
    method, backbone = settings.method, settings.model.backbone
    variant = VARIANTS[method.queries](build_patching(method))
    if method.combine_stage != variant.stitch_after:
        raise UserError("method.combine_stage needs method.queries=divide_combine_encode.")
    if method.same_view and variant.samples:
        raise UserError(f"method.same_view needs divided views, and {method.queries} has none.")
    if (variant.stitch_after or variant.montage) and not build_backbone(settings).has_stages:
        switch = "method.combine_stage" if method.combine_stage else "method.queries=montage"
        raise UserError(f"{switch} needs a ResNet's feature maps, and {backbone} has none.")


def _validate_sizes(settings: Settings) -> None:
    size, grid = settings.data.image_size, settings.method.grid
    token = build_backbone(settings).patch_size
    mend = "Change data.image_size, or set model.stem=cifar for smaller tokens."
    if size % (grid * token):
        raise UserError(
            f"{settings.model.backbone}'s tokens of {token} pixels, with method.grid {grid}, need "
            f"a multiple of {grid * token} pixels, not {size}.\n{mend}"
        )
    if (least := min(side for view in build_views(settings) for side in view.shape)) < token:
        raise UserError(f"A sampled crop has {least} pixels, less than a token of {token}.\n{mend}")
