"""From a decoded image to the 8-bit channels that an encoder takes."""

import numpy as np
from PIL import Image

from mvmoco_jax.data.decoding.bands import Bands, Decoded, Reading
from mvmoco_jax.data.decoding.photos import to_srgb
from mvmoco_jax.data.decoding.ranges import is_masked, is_no_data, lone_ranges
from mvmoco_jax.data.pixels import Resizable

_STRIP = 2**20  # values that are floats at once


def to_pixels(image: Decoded, reading: Reading) -> Resizable:
    """No data becomes black, and what is masked white. Raises `Unreadable` for other bands."""
    if isinstance(image, Image.Image):
        if not reading.bands and reading.channels in (0, 3):
            return image
        image = Bands(np.asarray(image), is_colour=True)
    chosen = reading.chosen(image.band_count, image.has_mask)
    opaque = float(image.samples[..., -1].max()) if is_masked(image, chosen, reading) else 0
    if image.is_deep or opaque:
        pixels = _scaled(image, chosen, reading, opaque)
    elif chosen == list(range(image.band_count)):
        pixels = image.samples
    else:
        pixels = np.take(image.samples, chosen, axis=-1)
    if image.profile and chosen == [0, 1, 2]:
        return to_srgb(Image.fromarray(pixels), image.profile)
    return pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else pixels


def _scaled(image: Bands, chosen: list[int], reading: Reading, opaque: float) -> np.ndarray:
    ranges = (reading.ranges or lone_ranges(image, reading)) if image.is_deep else [(0.0, 255.0)]
    low, high = np.transpose(ranges)
    offset, gain = np.float32(low), np.float32(255 / (high - low))
    height, width, _ = image.samples.shape
    pixels = np.empty((height, width, max(len(chosen), len(ranges))), np.uint8)
    rows = max(_STRIP // (width * image.band_count), 1)
    for top in range(0, height, rows):
        strip = image.samples[top : top + rows]
        samples = np.take(strip, chosen, axis=-1)
        with np.errstate(over="ignore", invalid="ignore"):
            values = (samples.astype(np.float32) - offset) * gain
        values = np.fmin(np.fmax(values, 0), 255)  # which makes NaN black
        if image.no_data is not None and image.is_deep:
            values *= ~is_no_data(samples, image.no_data)
        if opaque:
            values += (255 - values) * (1 - np.float32(strip[..., -1:] / opaque))
        pixels[top : top + rows] = values.round()
    return pixels
