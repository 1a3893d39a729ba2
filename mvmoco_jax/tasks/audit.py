"""`mvmoco audit`: what is probably wrong with a set. It changes none of the set's files."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mvmoco_jax.config.schema import LABEL_SOURCES
from mvmoco_jax.data.dataset import UNLABELLED
from mvmoco_jax.data.decoding import to_pixels
from mvmoco_jax.data.labels.arrays import from_names
from mvmoco_jax.data.pixels import Pixels
from mvmoco_jax.data.sources import absolute_labels, every_image, splits_and_labels
from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.files import PathLike
from mvmoco_jax.inference.embedder import Embedder, EncoderOptions, readable, require_images
from mvmoco_jax.tables import write_csv
from mvmoco_jax.tasks.duplicates import find_duplicates, thumbnail
from mvmoco_jax.tasks.kept import kept_embeddings
from mvmoco_jax.tasks.suspects import find_outliers, find_wrong_labels
from mvmoco_jax.terminal import say

KINDS = ("leak", "duplicate", "label", "outlier")
MOST_IMAGES = 2_000_000  # each is compared with every other

Places = Mapping[str, tuple[str, str]]  # each image's split and label


class Finding(NamedTuple):
    finding: str
    path: str
    other: str  # the image that it copies, or the class that it looks like
    score: float


@sharing_accelerators()
def audit(
    name: PathLike,
    images: PathLike,
    out: PathLike,
    options: EncoderOptions,
    labels: str | None = None,
    image_column: str = "",
    label_column: str = "",
) -> None:
    require_images(images)
    embedder, labels = Embedder(name, options), absolute_labels(labels or "auto")
    path = embedder.output_path(out, images, *[labels] * (labels not in LABEL_SOURCES))
    asked = {"labels": labels, "image_column": image_column, "label_column": label_column}
    how = embedder.options._replace(format1=False, **asked)  # type: ignore[arg-type]
    places = splits_and_labels(str(images), embedder.set_name, how)
    if len(places) > MOST_IMAGES:
        raise UserError(f"audit takes up to {MOST_IMAGES:,} images, and {images} has more.")
    embedded, thumbnails = kept_embeddings(embedder, images), _thumbnails(embedder, images)
    rows = [i for i, x in enumerate(embedded.names) if x in places and x in thumbnails]
    names = [embedded.names[i] for i in rows]
    if not names:
        raise UserError(f"{images} has no readable image but masks. Give --labels folders.")
    pixels = np.array([thumbnails.pop(x) for x in names])
    found = findings(names, embedded.features[rows], pixels, places)
    write_csv(path, [Finding._fields, *(x._replace(score=round(x.score, 3)) for x in found)])
    counts, labelled = Counter(x.finding for x in found), sum(bool(places[x][1]) for x in names)
    say(f"Audited {len(names):,} images, of which {labelled:,} have a label.")
    say(f"Wrote {out}: {', '.join(f'{counts[kind]:,} x {kind}' for kind in KINDS)}")


def _thumbnails(embedder: Embedder, images: PathLike) -> dict[str, Pixels]:
    """Of the whole pictures, whatever the encoder's size and crop."""
    options = embedder.options
    splits = every_image(
        str(images), embedder.set_name, options, lambda x: thumbnail(to_pixels(x, options.reading))
    )
    return dict(readable(splits, {}, "Shrinking"))


def findings(
    names: list[str], features: np.ndarray, thumbnails: Pixels, places: Places
) -> list[Finding]:
    """Kind by kind, with the highest scores first."""
    found = _unsorted(names, features, thumbnails, places)
    return sorted(found, key=lambda each: (KINDS.index(each.finding), -each.score, each.path))


def _unsorted(
    names: list[str], features: np.ndarray, thumbnails: Pixels, places: Places
) -> Iterator[Finding]:
    for later, earlier, match in find_duplicates(features, thumbnails):
        splits = {places[names[later]][0], places[names[earlier]][0]} - {""}
        kind = "leak" if len(splits) > 1 else "duplicate"
        yield Finding(kind, names[later], names[earlier], match)
    for row, score in find_outliers(features):
        yield Finding("outlier", names[row], "", score)
    classes, labels = from_names([places[name][1] for name in names])
    known = np.flatnonzero(labels != UNLABELLED)
    for row, better, margin in find_wrong_labels(features[known], labels[known]):
        yield Finding("label", names[known[row]], classes[better], margin)
