"""What the network sees of sample images."""

from typing import Any, NamedTuple

import jax
import numpy as np

from mvmoco_jax.augment.recipes import Source, draw_view
from mvmoco_jax.config.build import build_views
from mvmoco_jax.data.dataset import UNLABELLED, Dataset, Split
from mvmoco_jax.data.loaders.streaming import crop_view
from mvmoco_jax.data.pixels import fit
from mvmoco_jax.method.patches import divide
from mvmoco_jax.report.pictures import PALETTE, image_url
from mvmoco_jax.workdir.record import RunRecord

_AUGMENTED, _THUMBNAIL = 4, 96


class Thumbnail(NamedTuple):
    url: str
    name: str
    label: str
    colour: str


def thumbnail_of(dataset: Dataset, split: Split, index: int, side: int = _THUMBNAIL) -> Thumbnail:
    pictures, label, colour = split.images, "", "transparent"
    if split.labels is not None and split.labels[index] != UNLABELLED:
        label, colour = (
            dataset.classes[split.labels[index]],
            colour_of(dataset, split.labels[index]),
        )
    image = pictures[index]
    url = image_url(fit(image, min(side, *image.shape[:2]), "whole"))
    return Thumbnail(url, pictures.name(int(pictures.ids[index])), label, colour)


def colour_of(dataset: Dataset, label: int) -> str:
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
            "image": thumbnail_of(dataset, split, i),
            "views": [url(view[i]) for view in drawn],
            "patches": list(map(url, patches[i])) if divided else [],
        }
        for i in range(count)
    ]
