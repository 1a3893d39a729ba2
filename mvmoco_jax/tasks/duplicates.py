"""Near-duplicates: neighbours whose fine detail matches, once one is cropped to the other."""

from functools import cache
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.ndimage import gaussian_filter

from mvmoco_jax.data.pixels import Pixels, Resizable, resize
from mvmoco_jax.evaluate.knn import nearest_others
from mvmoco_jax.terminal import progress

LEAST_MATCH = 0.65
_SIDE = 32  # of a thumbnail
_MARGINS = (0, 0.03, 0.06, 0.09, 0.12)  # that may be cut from each edge
_CANDIDATES = 4  # of each image, by its embedding and again by its thumbnail
_BLOCK = 256  # pairs at a time


def thumbnail(image: Resizable) -> Pixels:
    return resize(image, (_SIDE, _SIDE), "bilinear")


def find_duplicates(features: np.ndarray, thumbnails: Pixels) -> list[tuple[int, int, float]]:
    """Pairs of rows, the later first, and how well each matches, up to 1.

    Embeddings alone would not do: two tiles of sea can be closer than a photo and its copy.
    """
    count = min(_CANDIDATES, len(features) - 1)
    if not count:
        return []
    shape = len(features), 8, _SIDE // 8, 8, _SIDE // 8, -1
    coarse = thumbnails.reshape(shape).mean(axis=(2, 4), dtype=np.float32)
    coarse = (coarse - coarse.mean(axis=(1, 2), keepdims=True)).reshape(len(coarse), -1)
    others = np.hstack([nearest_others(each, count) for each in (features, coarse)])
    own = np.broadcast_to(np.arange(len(others))[:, None], others.shape)
    ends = np.maximum(own, others).ravel(), np.minimum(own, others).ravel()
    pairs, found = np.unique(np.column_stack(ends), axis=0), []
    with progress(f"Comparing {len(pairs):,} pairs", len(pairs)) as report:
        for start in range(0, len(pairs), _BLOCK):
            block = pairs[start : start + _BLOCK]
            first, second = thumbnails[np.resize(block, (_BLOCK, 2)).T]
            matches = np.array(_match(_detail(first), _detail(second)))
            matches[(first == second).all(axis=(1, 2, 3))] = 1  # a flat picture has no detail
            for i in np.flatnonzero(matches[: len(block)] >= LEAST_MATCH):
                found.append((int(block[i, 0]), int(block[i, 1]), float(matches[i])))
            report(start + len(block))
    return found


def _detail(thumbnails: Pixels) -> np.ndarray:
    """Without the broad shapes that pictures of a kind share, and without a few strong edges."""
    grey = thumbnails.mean(axis=-1, dtype=np.float32)
    detail = grey - gaussian_filter(grey, (0, 1.5, 1.5))
    return np.asarray(detail / np.sqrt(gaussian_filter(detail**2, (0, 2, 2)) + 1))


@cache
def _crops() -> np.ndarray:
    """`[crops, side, side]`: each resamples a part of one axis to the whole side."""
    centres = (np.arange(_SIDE) + 0.5) / _SIDE
    places = [(a + centres * (1 - a - b)) * _SIDE - 0.5 for a, b in product(_MARGINS, repeat=2)]
    distances = np.abs(np.clip(places, 0, _SIDE - 1)[..., None] - np.arange(_SIDE))
    return np.asarray(np.maximum(1 - distances, 0), np.float32)


@jax.jit
def _match(first: jax.Array, second: jax.Array) -> jax.Array:
    """The best correlation of any crop of either with the whole of the other."""
    crops = _crops()
    squares = np.einsum("cyh,cyk->chk", crops, crops)

    def best(whole: jax.Array, part: jax.Array) -> Any:
        # <R W Cᵀ, P> = <W Cᵀ, Rᵀ P>, so rows and columns are cropped apart.
        products = jnp.einsum("chx,rhx->rc", whole @ crops.mT, crops.mT @ part)
        lengths = jnp.einsum("chx,rhx->rc", whole @ squares, squares @ whole)
        return jnp.max(products * jax.lax.rsqrt(lengths * jnp.sum(part**2) + 1e-6))

    with jax.default_matmul_precision("highest"):
        return jnp.maximum(jax.vmap(best)(first, second), jax.vmap(best)(second, first))
