"""Draws a fixed number of views of each image, and keeps what the frozen blocks make of them."""

import math
from functools import partial
from itertools import islice
from typing import Any

import jax
import numpy as np

from mvmoco_jax.augment.recipes import Source, draw_view
from mvmoco_jax.config.build import build_backbone
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.data.loaders.resident import EpochLoader
from mvmoco_jax.data.loaders.streaming import crop_view
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.data.threads import in_threads, usable_cores
from mvmoco_jax.method.feeds import KeptViews
from mvmoco_jax.method.randomness import Stream, stream_key
from mvmoco_jax.models.backbone import Backbone, Variables
from mvmoco_jax.terminal import progress
from mvmoco_jax.training.trainer import Trainer


def kept_views_loader(trainer: Trainer, images: Images, variables: Variables) -> EpochLoader:
    """The views depend only on the seed, so a resumed run draws the same again."""
    settings, devices, count = trainer.settings, trainer.devices, len(images)
    view = trainer.views[0]._replace(number=settings.data.kept_views)
    backbone = build_backbone(settings, trainer.precision)
    block = devices.block(count, backbone.cpu_block_pixels // (view.number * math.prod(view.shape)))
    rows, key = devices.own_rows(block), stream_key(settings.seed, Stream.KEPT_VIEWS)

    def crops(index: int) -> Pixels:
        return crop_view(images[index], view, np.random.default_rng([settings.seed, index]))

    def encode(variables: Variables, crops: jax.Array, ids: jax.Array) -> jax.Array:
        def views(crops: jax.Array, index: jax.Array) -> jax.Array:
            own_key = jax.random.fold_in(key, index)
            return draw_view(own_key, Source(crops, None), view, trainer.inputs)

        drawn = jax.vmap(views)(crops, ids)
        flat = devices.shard(drawn.reshape(-1, *drawn.shape[2:]))
        activations: Any = backbone.apply(variables, flat, method=Backbone.activations)
        return KeptViews.pack(activations).reshape(*drawn.shape[:2], *activations.shape[1:])

    starts, jitted, kept = range(0, count, block), devices.jit(encode), None
    ids = [min(start + row, count - 1) for start in starts for row in rows]
    own = zip(in_threads(crops, ids, usable_cores(settings.data.workers)), ids, strict=True)
    with progress(f"Encoding {view.number} views of each image", count) as report:
        for start in starts:
            batch = tuple(map(np.stack, zip(*islice(own, len(rows)), strict=True)))
            encoded = np.asarray(jitted(variables, *devices.from_own_rows(batch)))
            kept = np.empty((count, *encoded.shape[1:]), encoded.dtype) if kept is None else kept
            kept[start : start + block] = encoded[: count - start]
            report(start + block)
    feed = partial(KeptViews, devices.replicate(kept))
    return EpochLoader(feed, count, settings.batch_size, settings.seed, devices.replicated)
