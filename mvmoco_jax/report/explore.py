"""A sample of the training images to explore: their map, their neighbours and their faults."""

from typing import Any

import numpy as np

from mvmoco_jax.data.dataset import UNLABELLED, Dataset, Images, Split
from mvmoco_jax.evaluate.knn import nearest_others
from mvmoco_jax.inference.encoder import Encoder
from mvmoco_jax.interop.sources import run_model
from mvmoco_jax.method.objectives import normalise
from mvmoco_jax.report.samples import Thumbnail, colour_of, thumbnail_of
from mvmoco_jax.tasks.audit import findings
from mvmoco_jax.tasks.duplicates import thumbnail
from mvmoco_jax.terminal import printable
from mvmoco_jax.workdir.workdir import Workdir

_IMAGES, _QUERIES, _NEIGHBOURS, _FINDINGS = 2000, 8, 9, 6  # the last of each kind
_SIDES = (160, 112, 80, 56, 32, 16)  # of thumbnails, which take the first that fits
_BYTES_BESIDE = 1000  # a thumbnail's: at its smallest, with its name, place and neighbours


def explore(workdir: Workdir, dataset: Dataset, most_bytes: int) -> dict[str, Any]:
    from sklearn.manifold import TSNE  # slow to import

    split = dataset.train.sample(min(_IMAGES, max(most_bytes // (2 * _BYTES_BESIDE), 10)))
    step, encoded = _encode(workdir, split.images)
    kept = split.images.still_readable()
    split, encoded = split.take(kept), {title: x[kept] for title, x in encoded.items()}
    features, count = next(iter(encoded.values())), len(split.images)
    others = min(_NEIGHBOURS, count - 1)
    neighbours = {title: nearest_others(x, others).tolist() for title, x in encoded.items()}

    # A random start, because t-SNE's usual one divides by zero on collapsed features.
    tsne = TSNE(perplexity=min(30, count / 3), init="random", random_state=0)
    places = tsne.fit_transform(np.asarray(normalise(features))).astype(float)  # type: ignore[arg-type]
    places = 2 + 96 * (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    labels = [] if split.labels is None else np.setdiff1d(split.labels, UNLABELLED).tolist()
    images = _thumbnails(dataset, split, most_bytes)
    queries = np.random.RandomState(0).permutation(count)[:_QUERIES].tolist()
    return {
        "step": step,
        "rows": [[i, *next(iter(neighbours.values()))[i]] for i in queries],
        "legend": [(dataset.classes[label], colour_of(dataset, label)) for label in labels],
        "findings": _findings(split, features, images),
        "data": {
            "images": [{k: printable(v) for k, v in x._asdict().items()} for x in images],
            "classes": [printable(dataset.classes[label]) for label in labels],
            "places": places.round(2).tolist(),
            "neighbours": neighbours,
        },
    }


def _encode(workdir: Workdir, images: Images) -> tuple[int, dict[str, np.ndarray]]:
    """The newest step, and the features by its weights and by the first."""
    last, first = run_model(workdir), run_model(workdir, 0)
    if not last.step:
        return 0, {"Before training": Encoder(*first[:3])(images)}
    if last.backbone.frozen_blocks and last.inputs == first.inputs:  # which then run once
        both = np.hsplit(Encoder(*last[:3], beside=[first.variables])(images), 2)
    else:
        both = [Encoder(*model[:3])(images) for model in (last, first)]
    return last.step, dict(zip(("After training", "Before training"), both, strict=True))


def _thumbnails(dataset: Dataset, split: Split, most_bytes: int) -> list[Thumbnail]:
    for side in _SIDES:
        images = [thumbnail_of(dataset, split, i, side) for i in range(len(split.images))]
        if sum(len(image.url) + len(ascii(image.name)) + 200 for image in images) <= most_bytes:
            break
    return images


def _findings(split: Split, features: np.ndarray, images: list[Thumbnail]) -> dict[str, Any]:
    """For each kind, how many there are, and the rows and the remark of the first few."""
    rows = {image.name: i for i, image in enumerate(images)}
    pixels = np.array([thumbnail(split.images[i]) for i in range(len(images))])
    places = {image.name: ("", image.label) for image in images}
    kinds: dict[str, list[tuple[list[int], str]]] = {}
    for kind, name, other, _ in findings([x.name for x in images], features, pixels, places):
        shown = [rows[name], rows[other]] if kind == "duplicate" else [rows[name]]
        remark = f"{places[name][1]}, but looks like {other}" if kind == "label" else ""
        kinds.setdefault(kind, []).append((shown, remark))
    return {kind: (len(found), found[:_FINDINGS]) for kind, found in kinds.items()}
