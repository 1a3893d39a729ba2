"""What a sample of the training images says about their values."""

from dataclasses import replace

import numpy as np

from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.data.pixels import histogram
from mvmoco_jax.errors import UserError

_SAMPLE, _BLANK_SAMPLE = 1000, 100
_BLANK_LEVELS, _MOST_BLANK = 3, 0.9


def mean_and_deviation(dataset: Dataset) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Of each channel on the 0-1 scale. Of images that have to be decoded, a sample serves."""
    if (array := dataset.train.images.array) is not None:
        strips = (array[start : start + 1024] for start in range(0, len(array), 1024))
        images = (strip.reshape(-1, *array.shape[2:]) for strip in strips)
    else:
        sample = dataset.train.sample(_SAMPLE).images
        images = (sample[i] for i in range(len(sample)))
    # A histogram is exact, and needs no float copy of the images.
    counts = np.sum([histogram(image) for image in images], axis=0)
    shares, levels = counts / counts[0].sum(), np.arange(256) / 255
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return tuple(mean.tolist()), tuple(np.where(std > 1e-6, std, 1).tolist())


def refuse_if_blank(dataset: Dataset) -> Dataset:
    """That is, if nearly all images are nearly one flat colour. Of fewer, it makes a note."""
    sample = dataset.train.sample(_BLANK_SAMPLE).images
    below = np.cumsum([histogram(sample[i]) for i in range(len(sample))], axis=-1)
    # Each image's darkest and brightest level in each channel, but for a few pixels.
    ends = np.stack([np.sum(below < share * below[..., -1:], axis=-1) for share in (1e-3, 0.999)])
    usual = np.median(ends, axis=(0, 1))
    is_blank = np.all(np.abs(ends - usual) <= _BLANK_LEVELS, axis=(0, 2))
    if is_blank.mean() <= _MOST_BLANK:
        flat = np.all(ends[1] - ends[0] <= _BLANK_LEVELS, axis=-1).mean()
        note = f"About {flat:.0%} of the images come out blank. Check their values and data.range."
        is_odd = bool(dataset.reading.ranges) and flat > 1 - _MOST_BLANK
        return replace(dataset, notes=[*dataset.notes, note]) if is_odd else dataset
    shade = "white" if usual.min() > 250 else "black" if usual.max() < 5 else "of one colour"
    cause = "They may be masks, empty tiles, or images that are transparent all over."
    if ranges := dataset.reading.ranges:
        cause = (
            f"Their values may not fill the range of {ranges[0][0]:g} to {ranges[0][1]:g}, or be "
            "mostly no-data. Set data.range=LOW,HIGH, or remove the empty images."
        )
    raise UserError(
        f"The images of {dataset.name} come out blank: nearly all are {shade}.\n{cause}"
    )
