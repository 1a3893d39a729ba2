"""Which values of images with more than 8 bits become black and white."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from mvmoco_jax.data.decoding.bands import Bands, Reading, ValueRange

_FEWEST_IMAGES, _MOST_IMAGES = 16, 512  # that a set's ranges are measured on
_PIXELS = 2048  # of each
_TAIL = 0.001  # the share of an image's values, at either end, that does not count
_HUGE = 1e30  # beyond it lie only the values that stand for no data
_LONE_SCALES = (255, 2**12 - 1, 2**14 - 1, 2**16 - 1)

Sample = tuple[np.ndarray, bool]  # values [pixels, bands], and whether they may be colours


def measured_on(images: Sequence[int], values: int) -> list[int]:
    """Some of these images, and fewer if each has many values."""
    count = min(max(2**29 // values, _FEWEST_IMAGES), _MOST_IMAGES, len(images))
    return [images[i] for i in np.linspace(0, len(images) - 1, count).round().astype(int)]


def sample(image: Bands, reading: Reading) -> Sample:
    """Of some of its pixels, with NaN for no data."""
    chosen = reading.chosen(image.band_count, image.has_mask)
    height, width, _ = image.samples.shape
    pixels = image.samples[np.divmod(_places(height * width), width)]
    values = pixels[:, chosen].astype(np.float64)
    missing = ~(np.abs(values) < _HUGE) | is_no_data(pixels[:, chosen], image.no_data)
    if is_masked(image, chosen, reading) and pixels[:, -1].any():
        missing |= pixels[:, -1:] == 0
    is_colour = image.is_colour and len(chosen) == 3
    return np.where(missing, np.nan, values).astype(np.float32), is_colour


def is_no_data(values: np.ndarray, declared: float | None) -> np.ndarray:
    with np.errstate(over="ignore"):  # GDAL declares values that the type cannot quite hold
        return np.zeros((), bool) if declared is None else np.asarray(values == declared)


def is_masked(image: Bands, chosen: list[int], reading: Reading) -> bool:
    """Whoever names the bands gets exactly those."""
    return image.has_mask and not reading.bands and len(chosen) < image.band_count


def set_ranges(samples: Iterable[Sample]) -> tuple[ValueRange, ...]:
    """From a `sample` of each of some images: one range for all channels, or one for each."""
    each, colours = zip(*samples, strict=True)
    extents = _extents(np.stack(np.broadcast_arrays(*each)), any(colours))
    is_colour = any(colours) and len(extents) == 1
    ranges = tuple(_usual_scale(low, high, is_colour) for low, high in extents)
    return ranges[:1] if len(set(ranges)) == 1 else ranges


def lone_ranges(image: Bands, reading: Reading) -> tuple[ValueRange, ...]:
    """For an image that has no set: the smallest usual scale that holds it and shows it."""
    values, is_colour = sample(image, reading)
    scales = (1, *_LONE_SCALES) if image.samples.dtype.kind in "fb" else _LONE_SCALES
    extents = _extents(values[None], is_colour)
    top = max(high for _, high in extents)
    # Resizing and reflectances overshoot a little.
    full = next((scale for scale in scales if top <= 1.05 * scale), 0)
    if full and min(low for low, _ in extents) >= -0.05 * full:
        spread = max(high - low for low, high in extents)
        if not 0 < spread < full / 64:
            return ((0.0, float(full)),)
    return tuple(_widened(low, high) for low, high in extents)


@lru_cache(maxsize=64)
def _places(pixels: int) -> np.ndarray:
    if pixels <= _PIXELS:
        return np.arange(_PIXELS) % pixels
    return np.random.RandomState(0).randint(pixels, size=_PIXELS)


def _extents(values: np.ndarray, is_colour: bool) -> list[ValueRange]:
    """For each band of `[images, pixels, bands]`. Colours share one, and so stay balanced."""
    extents = [_extent(values[..., band]) for band in range(values.shape[-1])]
    lows, highs = zip(*extents, strict=True)
    # Programs tag any three bands as colours, but those of a photo are of one magnitude.
    if is_colour and 8 * min(map(abs, highs)) >= max(map(abs, highs)):
        return [(min(lows), max(highs))]
    return extents


def _extent(values: np.ndarray) -> ValueRange:
    if not (levels := np.unique(values[~np.isnan(values)]).astype(np.float64)).size:
        return 0.0, 0.0
    low, high = _without_fill_values(levels)
    rows = np.sort(np.where((low <= values) & (values <= high), values, np.nan), axis=1)
    last = np.sum(~np.isnan(rows), axis=1) - 1
    places = np.round(last[:, None] * [_TAIL, 10 * _TAIL, 1 - 10 * _TAIL, 1 - _TAIL]).astype(int)
    ends = np.take_along_axis(rows, places, axis=1)[last >= 0].astype(np.float64)
    if len(ends) > 1 and (low := -_highest(-ends[:, ::-1])) < (high := _highest(ends)):
        return low, high
    return (float(ends.min()), float(ends.max()))


def _without_fill_values(levels: np.ndarray) -> ValueRange:
    """Undeclared no-data, such as -9999 or 65535, is a lone value far from all the others."""
    for _ in range(4):
        if len(levels) < 3:
            break
        far = max(0.1, 4 / len(levels))
        first = levels[1] - levels[0] > far * (levels[-1] - levels[1])
        final = levels[-1] - levels[-2] > far * (levels[-2] - levels[0])
        levels = levels[int(first) : len(levels) - int(final)]
    return float(levels[0]), float(levels[-1])


def _highest(ends: np.ndarray) -> float:
    """Of each image's top, but for the few images whose top is twice as high as is usual.

    A row has an image's quantiles at `_TAIL` and ten times that, from either end.
    """
    floor, highs = np.median(ends[:, 0]), ends[:, 3]
    usual = max(np.quantile(ends[:, 2], 0.9, method="nearest"), np.median(highs))
    return float(highs[highs <= usual + max(usual - floor, 0)].max())


def _usual_scale(low: float, high: float, is_colour: bool) -> ValueRange:
    """That which the values fill, so that they look like their 8-bit copies. Else their own."""
    for full in (1, *(2**bits - 1 for bits in range(8, 17))):
        least = 0.5 if full in (1, 255, 65535) else 0.85
        if 0 <= low <= full / 2 and least * full < high <= full:
            return 0.0, float(full)
    return _widened(0.0 if is_colour and 0 <= low <= high / 2 else low, high)


def _widened(low: float, high: float) -> ValueRange:
    return (low, high) if low < high else (low, low + max(abs(low), 1))
