"""What the network sees of sample images, and where it puts them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from mvmoco_jax.augment.recipes import Source, draw_view
from mvmoco_jax.config.build import build_views
from mvmoco_jax.data.dataset import UNLABELLED, Dataset, Split
from mvmoco_jax.data.loaders.streaming import crop_view
from mvmoco_jax.data.pixels import fit
from mvmoco_jax.inference.encoder import Encoder
from mvmoco_jax.interop.sources import run_model
from mvmoco_jax.method.objectives import normalise
from mvmoco_jax.method.patches import divide
from mvmoco_jax.report.pictures import PALETTE, image_url
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.workdir import Workdir

_AUGMENTED, _QUERIES, _NEIGHBOURS = 4, 8, 9
_SEARCHED, _MAPPED, _THUMBNAIL = 2000, 400, 96


class Thumbnail(NamedTuple):
    url: str
    name: str
    label: str
    colour: str


def _thumbnail(dataset: Dataset, split: Split, index: int, side: int = _THUMBNAIL) -> Thumbnail:
    pictures, label, colour = split.images, "", "transparent"
    if split.labels is not None and split.labels[index] != UNLABELLED:
        label, colour = dataset.classes[split.labels[index]], _colour(dataset, split.labels[index])
    image = pictures[index]
    url = image_url(fit(image, min(side, *image.shape[:2])))
    return Thumbnail(url, pictures.name(int(pictures.ids[index])), label, colour)


def _colour(dataset: Dataset, label: int) -> str:
    many = len(dataset.classes) > len(PALETTE)
    return f"hsl({label * 137.5 % 360:.0f} 65% 50%)" if many else PALETTE[label]


def views(record: RunRecord, dataset: Dataset) -> list[dict[str, Any]]:
    """For a few images, a draw of every view, and the patches that the first is divided into."""
    split, specs = dataset.train.sample(_AUGMENTED), build_views(record.settings)
    channels, grid = record.inputs.channels, record.settings.method.grid
    inputs = record.inputs._replace(mean=(0,) * channels, std=(1,) * channels)
    count, random, drawn = len(split.images), np.random.default_rng(0), []
    draw = jax.jit(draw_view, static_argnums=(2, 3))
    for number, view in enumerate(specs):
        crops = np.stack([crop_view(split.images[i], view, random)[0] for i in range(count)])
        drawn.append(draw(jax.random.key(number), Source(crops, None), view, inputs))
    divided = grid > 1 and record.settings.method.queries == "divide_encode_combine"
    patches = divide(drawn[0], grid, grid).reshape(
        count, grid**2, inputs.size // grid, -1, channels
    )

    def url(view: jax.Array) -> str:
        return image_url(np.round(255 * np.asarray(view)).clip(0, 255).astype(np.uint8))

    return [
        {
            "image": _thumbnail(dataset, split, i),
            "views": [url(view[i]) for view in drawn],
            "patches": list(map(url, patches[i])) if divided else [],
        }
        for i in range(count)
    ]


def embeddings(workdir: Workdir, dataset: Dataset) -> dict[str, Any]:
    """Nearest neighbours among a sample of the training images, and a t-SNE map of some."""
    from sklearn.manifold import TSNE  # slow to import

    split, random = dataset.train.sample(_SEARCHED), np.random.RandomState(0)
    backbone, variables, inputs, step = run_model(workdir)
    encode = Encoder(backbone, variables, inputs)
    features = np.asarray(normalise(jax.numpy.asarray(encode(split.images))))
    kept = split.images.still_readable()
    split, features = split.take(kept), features[kept]
    count, neighbours = len(features), []
    for query in random.permutation(count)[:_QUERIES]:
        nearest = [i for i in np.argsort(-features @ features[query]) if i != query][:_NEIGHBOURS]
        neighbours.append([_thumbnail(dataset, split, i) for i in (query, *nearest)])

    # A random start, because t-SNE's usual one divides by zero on collapsed features.
    tsne = TSNE(perplexity=min(30, count / 3), init="random", random_state=0)
    places = tsne.fit_transform(features)
    places = 100 * (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    mapped = random.permutation(count)[:_MAPPED]
    shown = (
        [] if split.labels is None else np.setdiff1d(split.labels[mapped], UNLABELLED)[:40].tolist()
    )
    return {
        "step": step,
        "searched": count,
        "neighbours": neighbours,
        "map": [(*places[i], _thumbnail(dataset, split, i, side=48)) for i in mapped],
        "legend": [(dataset.classes[label], _colour(dataset, label)) for label in shown],
    }
